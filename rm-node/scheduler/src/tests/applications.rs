//! Submissions, attempts, moves, and changes to the queues.

use super::*;
use crate::queues::tests::{T2, T3};

#[test]
fn a_queue_that_cannot_take_an_application_fails_it_by_name() {
    let queues = ". queues=a,b,c,d;  a 50 queues=a1;  a.a1 100;  b 25 state=STOPPED;  c 25 maximum-applications=1;  d 0";
    let mut world = World::new(&[queues]);
    world.submit("u", "c");
    for (queue, phrase) in [
        ("nowhere", "unknown queue: nowhere"),
        ("a", "non-leaf queue: root.a"),
        ("b", "root.b is STOPPED"),
        ("c", "root.c already has 1 applications"),
        ("d", "root.d already has 0 applications and may have 0, by its share"),
    ] {
        let submission = world.submission(queue);
        let admission = world.scheduler.check_submission(&submission, &user("v")).unwrap();
        assert_says(&world.scheduler.add_application(&admission).unwrap_err(), phrase);
    }
}

#[test]
fn vetting_refuses_what_hadoop_refuses() {
    let keys = "! yarn.acl.enable=true;  . acl_submit_applications=u acl_administer_queue=~;  a maximum-allocation-mb=2048";
    let mut world = World::new(&[ONE, keys]);
    let good = Submission { unmanaged: false, master_size: Some(gib(2)), ..world.submission("a") };
    for (name, submission, kind) in [
        ("v", good.clone(), RefusalKind::AccessControl),
        ("u", Submission { master_size: None, ..good.clone() }, RefusalKind::InvalidResourceRequest),
        ("u", Submission { master_size: Some(gib(3)), ..good.clone() }, RefusalKind::InvalidResourceRequest),
        (
            "u",
            Submission { label: Some("x".into()), ..good.clone() },
            RefusalKind::InvalidLabelResourceRequest,
        ),
        ("u", Submission { lifetime_seconds: Some(0), ..good.clone() }, RefusalKind::General),
    ] {
        assert_eq!(world.scheduler.check_submission(&submission, &user(name)).unwrap_err().kind, kind);
    }
    assert_eq!(world.scheduler.check_submission(&good, &user("u")).unwrap().queue, "root.a");
}

#[test]
fn lifetimes_and_priorities_are_defaulted_and_capped() {
    let keys =
        "a maximum-application-lifetime=100 default-application-lifetime=50 default-application-priority=3";
    let mut world = World::new(&[ONE, PRIORITIES, keys]);
    for (asked, given) in
        [((None, None), (50, 3)), ((Some(70), Some(5)), (70, 5)), ((Some(200), Some(11)), (100, 10))]
    {
        let submission = Submission { lifetime_seconds: asked.0, priority: asked.1, ..world.submission("a") };
        let admission = world.scheduler.check_submission(&submission, &user("u")).unwrap();
        assert_eq!((admission.lifetime_seconds.unwrap(), admission.priority), given);
    }
}

#[test]
fn only_started_containers_outlive_their_attempt() {
    let mut world = World::with_nodes(&[ONE], &[8]);
    let first = world.submit_managed("u", "a", gib(1));
    let master = world.containers(first).remove(0);
    assert_eq!(
        (master.id, &world.notices[..]),
        (first.container(1), &[Notice::MasterGranted(master.clone())][..])
    );
    let granted = world.ask(first, 2, gib(1));
    for container in [&master, &granted[0]] {
        world.report(container);
    }
    world.ask(first, 1, gib(8));

    let second = first.application.attempt(2);
    world.step(|scheduler| {
        scheduler.end_attempt(first, true);
        scheduler.start_attempt(second, &[]);
    });
    let ids: Vec<_> = world.containers(second).iter().map(|container| container.id).collect();
    assert_eq!(ids, [granted[0].id, second.container(1)]);
    assert_eq!(world.waits(second), []);

    world.pass_seconds(10);
    let usage = world.step(|scheduler| scheduler.remove_application(first.application)).unwrap();
    assert_eq!((usage.memory_seconds, usage.vcore_seconds, usage.used_containers), (20_480, 20, 0));
    assert_eq!(world.ended().len(), 4);
}

#[test]
fn a_master_that_has_unregistered_gets_nothing_more() {
    let mut world = World::with_nodes(&[ONE], &[1]);
    let app = world.submit("u", "a");
    let held = world.ask(app, 2, gib(1));
    world.step(|scheduler| scheduler.stop_granting(app));
    world.finish(&held[0]);
    assert_eq!(world.ask(app, 2, gib(1)), []);
}

#[test]
fn a_moved_application_keeps_its_containers_and_is_activated_afresh() {
    let mut world = World::with_nodes(&[T7, "a 50/50;  b max-parallel-apps=1 user-limit-factor=2"], &[8]);
    let app = world.submit("u", "a");
    let resident = world.submit("v", "b");
    assert_eq!(world.ask(app, 6, gib(1)).len(), 4);
    let move_to = |world: &mut World, queue| {
        world.step(|scheduler| scheduler.move_application(app.application, queue, &user("u")))
    };
    assert_says(&move_to(&mut world, "root").unwrap_err().message, "non-leaf");
    assert_eq!(move_to(&mut world, "b").unwrap(), "root.b");
    assert_eq!([world.share("a", "").containers, world.share("b", "").containers], [0, 4]);
    assert_eq!(world.limits(app), [Limit::QueueParallelApplications]);
    world.remove(resident);
    assert_eq!(world.counts([app]), [6]);
}

#[test]
fn a_stopped_queue_drains() {
    let mut world = World::with_nodes(&[T7], &[8]);
    let app = world.submit("u", "a");
    world.configure(&[T7, "a state=STOPPED"]).unwrap();
    let state = |world: &World| world.scheduler.queue_info("a", false, false).unwrap().state;
    assert_eq!((world.ask(app, 1, gib(1)).len(), state(&world)), (1, QueueState::Draining));
    assert!(world.configure(&[". queues=b;  b 100"]).is_err());
    world.remove(app);
    assert_eq!(state(&world), QueueState::Stopped);
}

#[test]
fn a_change_can_be_previewed_and_rolled_back() {
    let narrow = [T7, "a 50/50"];
    let wide = [T7, "a 75;  b 25"];
    let mut world = World::with_nodes(&narrow, &[8]);
    assert!(world.scheduler.roll_back().is_err());
    let app = world.submit("u", "a");
    world.ask(app, 6, gib(1));

    let preview = world.scheduler.preview(&source(&wide)).unwrap();
    assert_says(
        &preview.applications[0].changes.join("\n"),
        "guarantee goes from <memory:4096, vCores:50> to <memory:6144",
    );
    assert_eq!((world.scheduler.take_plan(), world.counts([app])), (Plan::default(), [4]));
    world.configure(&wide).unwrap();
    assert_eq!(world.counts([app]), [6]);

    assert_says(
        &world.scheduler.preview(&source(&narrow)).unwrap().applications[0].changes.join("\n"),
        "gets no more",
    );
    world.step(Scheduler::roll_back).unwrap();
    assert_eq!((world.share("a", "").maximum.memory_mb, world.counts([app])), (4096, [6]));
    assert_eq!(world.replica.queue_version(), 3);
}

#[test]
fn qp_10_a_scheduler_starts_on_labels_that_were_never_created() {
    let mut world = World::with_nodes(&[T3, &[LABELS]].concat(), &[100]);
    world.fail_over();
    let app = world.submit("u", "a1");
    assert_eq!((world.ask(app, 1, gib(1)).len(), world.replica.labels()), (1, vec![]));
}

#[test]
fn qp_19_a_new_queue_joins_the_ordering() {
    let mut world = World::with_nodes(&[T2], &[100]);
    world.configure(&[T2, "b queues=b1,b2,b3,b4;  b.b4 0 maximum-applications=1"]).unwrap();
    for queue in ["b1", "b2", "b3", "b4"] {
        let app = world.submit("u", queue);
        assert_eq!(world.ask(app, 1, gib(1)).len(), 1, "{queue}");
    }
}

#[test]
fn ff_6_a_recovered_queue_gets_its_capacity_back() {
    let queues = "! queue-mappings=u:%user:pool.%user;  . queues=pool
        pool capacity=[memory=8192,vcores=8] auto-create-child-queue.enabled=true
        pool leaf-queue-template.capacity=[memory=4096,vcores=4]";
    let mut world = World::with_nodes(&[queues], &[8]);
    let app = world.submit("ann", "default");
    assert_eq!(world.ask(app, 1, gib(1)).len(), 1);
    world.fail_over();
    assert_eq!(world.share("ann", "").guaranteed.memory_mb, 4096, "with its node still registered");
    world.step(|scheduler| scheduler.retire_node(&node("h1"), NodeState::Lost));
    world.fail_over();
    assert_eq!(world.share("ann", "").guaranteed.memory_mb, 0);
    world.add_node("h1", 8192);
    assert_eq!((world.share("ann", "").guaranteed.memory_mb, world.ask(app, 1, gib(1)).len()), (4096, 1));
}

#[test]
fn an_auto_created_queue_survives_a_refresh_and_expires_once_idle() {
    let queues = ". queues=a auto-queue-creation-v2.enabled=true;  a 1w";
    let mut world = World::with_nodes(&[queues], &[8]);
    let app = world.submit("u", "root.team.new");
    world.configure(&[queues, "a 3w"]).unwrap();
    world.pass_seconds(1000);
    assert_eq!(world.share("new", "").guaranteed.memory_mb, 2048);
    world.remove(app);
    world.pass_seconds(299);
    assert_eq!(world.scheduler.queue_reports().len(), 4);
    world.pass_seconds(1);
    assert_eq!((world.scheduler.queue_reports().len(), world.share("a", "").guaranteed.memory_mb), (2, 8192));
}

#[test]
fn logged_queues_that_this_release_would_refuse_stay_in_force() {
    const LOGGED: &str = "! yarn.acl.enable=true;  . queues=a,b,p acl_submit_applications=~ acl_administer_queue=~
        a 25/25 acl_submit_applications=ann;  b 50 maximum-applications=many
        p 10 auto-create-child-queue.enabled=true leaf-queue-template.priority=high acl_submit_applications=*";
    let mut world = World::with_nodes(&[T7], &[8]);
    let limits = Arc::new(world.replica.limits().clone());
    let auto_queues = vec!["root.p.made".to_owned()];
    let logged = Arc::new(source(&[LOGGED]));
    world.replica.apply(&Decision(state::SchedulerChange::Configured {
        source: logged,
        limits,
        auto_queues,
    }));
    world.fail_over();

    let faults = world.notices.iter().filter_map(|notice| match notice {
        Notice::QueueFault(problem) => Some(problem.to_string()),
        _ => None,
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.len() == 2 && faults[0].contains("root.b.maximum-applications is `many`"), "{faults:?}");
    assert_eq!(world.share("a", "").maximum.memory_mb, 2048);
    assert!(world.scheduler.queue_info("root.p.made", false, false).is_some());
    let submission = world.submission("a");
    assert!(world.try_submit("bob", &submission).is_err());
    let allowed = world.submit("ann", "a");
    assert_eq!(world.ask(allowed, 8, gib(1)).len(), 2);

    // A new leader's own settings still apply, but no new fault gets in, and a refresh must mend the old ones.
    world.step(|scheduler| scheduler.configure_as_new_leader(&source(&[LOGGED, PRIORITIES]))).unwrap();
    world
        .step(|scheduler| scheduler.configure_as_new_leader(&source(&[LOGGED, "b priority=low"])))
        .unwrap_err();
    world.configure(&[LOGGED]).unwrap_err();
    world.configure(&[LOGGED, "b 65 maximum-applications=5;  p leaf-queue-template.priority=1"]).unwrap();
}
