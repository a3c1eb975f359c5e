use model::link::Order;
use model::records::ExecutionType::Guaranteed;
use model::records::{ExitStatus, Refusal, RefusalKind, Token};
use nm_core::{
    Executor, ExecutorFolder, JournalRecord, MasterDetails, Node, NodeContainers, NodePolicy, QueuePolicy,
    Secret, ServiceData, ServicePolicy, ServiceUse,
};
use schema::Format;

use crate::world::{APPLICATION, World, claim, id, launch, policy};

fn world(format: Format) -> World {
    let running = ServicePolicy::Running(|data| match data {
        [] => Err("no secret"),
        _ => Ok(ServiceData { secret: Secret(data.into()), may_be_stored: data != b"unstored" }),
    });
    let services =
        [("up".into(), running), ("down".into(), ServicePolicy::Unavailable("its port is taken".into()))];
    let mut world = World::with(&[]);
    let policy = NodePolicy { services: services.into(), ..policy(QueuePolicy::ByLength(0), false) };
    world.node = Node::new(policy, NodeContainers::default());
    world.node.set_format(format);
    world
}

fn start(world: &mut World, number: i64, services: &[(&str, &str)]) -> Result<(), Refusal> {
    let mut launch = launch("run");
    launch.context.service_data = services.iter().map(|&(name, data)| (name.into(), data.into())).collect();
    world.on(|node, step| node.start(claim(number, Guaranteed, 1, 0), launch, step))
}

fn register(world: &mut World, number: i64) -> bool {
    let folder = ExecutorFolder { application: "/app".into(), inner: "x".repeat(4000).into() };
    let executor = Executor { registered: number, folders: vec![folder; 25], subfolders: 64 };
    world
        .on(|node, step| node.register_executor(APPLICATION, "up".into(), number.to_string(), executor, step))
}

fn known(world: &World) -> &ServiceUse {
    &world.node.containers().services[&APPLICATION]["up"]
}

#[test]
fn a_container_that_is_refused_a_service_ends_with_the_reason_and_leaves_nothing_behind() {
    for (format, services, reason) in [
        (Format::NEWEST, &[("up", "key"), ("wrong", "")][..], "wrong does not exist on host:1"),
        (Format::NEWEST, &[("down", "key")], "its port is taken"),
        (Format::NEWEST, &[("up", "")], "no secret"),
        (Format::FIRST, &[("up", "key")], "heddle upgrade finish"),
    ] {
        let mut world = world(format);
        let refusal = start(&mut world, 1, services).unwrap_err();
        assert!(
            refusal.kind == RefusalKind::InvalidAuxService && refusal.message.contains(reason),
            "{refusal:?}"
        );
        let (_, end) = &world.node.containers().unacknowledged[&id(1)];
        assert_eq!((end.exit, &*end.diagnostics), (ExitStatus::SERVICE_REFUSED, &*refusal.message));
        assert!(world.launched.is_empty() && world.node.containers().services.is_empty());
        assert!(world.records.iter().all(|record| schema::encode(format, record).is_ok()));
    }
}

#[test]
fn a_service_keeps_an_application_past_its_containers_and_a_restart_until_it_ends() {
    let mut world = world(Format::NEWEST);
    assert!(!register(&mut world, 1));
    for (number, secret) in [(1, "first"), (2, "first"), (3, "second")] {
        start(&mut world, number, &[("up", secret)]).unwrap();
        assert!(register(&mut world, number));
        world.end(number);
    }
    assert_eq!(
        world.records.iter().filter(|record| matches!(record, JournalRecord::SecretGiven(..))).count(),
        2
    );
    assert_eq!((&known(&world).secret.0[..], known(&world).executors.len()), (&b"second"[..], 3));

    let mut replayed = NodeContainers::default();
    for record in &world.records {
        replayed
            .apply(schema::decode(Format::NEWEST, &schema::encode(Format::NEWEST, record).unwrap()).unwrap());
    }
    assert_eq!(&replayed, world.node.containers());

    world.order(Order::CleanUp(APPLICATION));
    assert!(!register(&mut world, 4) && world.node.containers().services.is_empty());
}

#[test]
fn the_oldest_registrations_are_forgotten_beyond_the_limit() {
    let mut world = world(Format::NEWEST);
    start(&mut world, 1, &[("up", "key")]).unwrap();
    assert!((0..100).all(|number| register(&mut world, number)));
    let mut kept: Vec<_> = known(&world).executors.values().map(|executor| executor.registered).collect();
    kept.sort_unstable();
    assert_eq!(kept, Vec::from_iter(60..100));
}

#[test]
fn what_may_not_be_stored_is_in_no_record_and_lasts_until_its_application_ends() {
    let mut world = world(Format::NEWEST);
    start(&mut world, 1, &[("up", "unstored")]).unwrap();
    assert!(register(&mut world, 1));
    let known = world.node.service_uses()[&APPLICATION]["up"].clone();
    assert_eq!((&known.secret.0[..], known.executors.len()), (&b"unstored"[..], 1));
    assert!(world.node.containers().services.is_empty());
    for record in &world.records {
        assert!(
            !String::from_utf8_lossy(&schema::encode(Format::NEWEST, record).unwrap()).contains("unstored")
        );
    }
    world.order(Order::CleanUp(APPLICATION));
    assert!(!register(&mut world, 2) && world.node.service_uses().is_empty());
}

#[test]
fn a_master_may_name_any_service_until_the_upgrade_is_finished() {
    for (format, starts) in [(Format::FIRST, true), (Format::NEWEST, false)] {
        let mut world = world(format);
        let mut launch = launch("run");
        launch.context.service_data.insert("wrong".into(), Vec::new());
        let token =
            Token { identifier: vec![], password: vec![], kind: String::new(), service: String::new() };
        launch.master = Some(MasterDetails { token, submitted: 0, max_attempts: 1 });
        let result = world.on(|node, step| node.start(claim(1, Guaranteed, 1, 0), launch, step));
        assert_eq!([result.is_ok(), !world.launched.is_empty()], [starts; 2]);
    }
}
