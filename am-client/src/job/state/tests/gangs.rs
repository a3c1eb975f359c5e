use model::records::GangRestarts;

use super::*;

fn gang(retries: u32) -> Spec {
    spec(3, |spec| {
        spec.gang = true;
        spec.retries = retries;
    })
}

fn restart(count: u32, retries: u32) -> Effect {
    Effect::Note(TaskNotes { gang: GangRestarts { count, retries }, ..TaskNotes::default() })
}

impl TestJob {
    fn start_gang(&mut self, restarts: u32) -> [Container; 3] {
        let members = [0, 1, 2].map(|task| container(self.granted + 3 - i64::from(task), task));
        self.granted += 3;
        for member in &members {
            assert_eq!(self.effects(), []);
            self.job.on_event(Event::Granted(member.clone()), self.now);
        }
        assert_eq!(self.effects(), [Effect::StartGang { members: members.to_vec(), restarts }]);
        members
    }
}

#[test]
fn a_retry_runs_every_task_again_once_all_have_ended() {
    let mut test = TestJob::new(gang(1));
    let [done, failing, other] = test.start_gang(0);
    assert_eq!(test.end(&done, ExitStatus::SUCCESS), []);
    assert_eq!(test.end(&failing, ExitStatus(1)), [Effect::Stop(other.clone()), ask(128, &[])]);
    assert_eq!(test.end(&other, ExitStatus(1)), [restart(1, 1)]);
    assert_eq!(test.job.final_report(), None);
    assert_eq!(test.advance(500), [ask(128, &[0, 1, 2])]);

    let [failing, others @ ..] = test.start_gang(1);
    test.end(&failing, ExitStatus(7));
    for other in &others {
        assert_eq!(test.job.final_report(), None);
        test.end(other, ExitStatus::KILLED_BY_MASTER);
    }
    let (status, text) = test.job.final_report().unwrap();
    assert_eq!(status, FinalStatus::Failed);
    assert!(text.starts_with("1 of 3 tasks failed: 0. The rest of the gang was stopped"), "{text}");
}

#[test]
fn a_lost_container_costs_no_retry_even_if_a_peer_fails_first() {
    let mut test = TestJob::new(gang(0));
    let [peer, lost, other] = test.start_gang(0);
    test.end(&peer, ExitStatus(1));
    test.end(&other, ExitStatus::KILLED_BY_MASTER);
    test.job.on_node_reply(NodeReply::Stopped { id: lost.id(), is_accepted: false }, test.now);
    assert_eq!(test.effects(), [Effect::Release(lost.id())]);
    assert_eq!(test.end(&lost, ExitStatus::ABORTED), [restart(1, 0)]);
}

#[test]
fn a_kill_ends_a_gang_for_good() {
    let mut test = TestJob::new(gang(5));
    assert_eq!(test.kill(1), [ask(128, &[])]);
    assert_eq!(test.job.final_report().unwrap().0, FinalStatus::Failed);
}

#[test]
fn a_new_attempt_decides_as_the_last_would_have() {
    let survivor = container(0, 0);
    let resume = |succeeded: &[u32], failed: &[u32], retries| {
        let notes = TaskNotes { gang: GangRestarts { count: 4, retries }, ..TaskNotes::default() };
        let failures = failed.iter().map(|task| (*task, 1)).collect();
        let history = TaskHistory { succeeded: set(succeeded), failures, notes };
        let mut test = TestJob::resumed(gang(1), &history, std::slice::from_ref(&survivor));
        let is_stopped = test.effects().contains(&Effect::Stop(survivor.clone()));
        let exit = if is_stopped { ExitStatus::KILLED_BY_MASTER } else { ExitStatus::SUCCESS };
        (test.end(&survivor, exit).pop(), test.job.final_report().map(|(status, _)| status))
    };
    assert_eq!(resume(&[1, 2], &[], 0), (None, Some(FinalStatus::Succeeded)));
    assert_eq!(resume(&[1], &[2], 0), (Some(restart(5, 1)), None));
    assert_eq!(resume(&[1], &[2], 1), (None, Some(FinalStatus::Failed)));
    assert_eq!(resume(&[], &[2], 1), (Some(restart(5, 1)), None));
}

#[test]
fn failures_from_before_a_restart_that_format_1_could_not_note_stop_nothing() {
    let survivors = [0, 1, 2].map(|task| container(task.into(), task));
    let history = TaskHistory { failures: [(0, 1), (2, 1)].into(), ..TaskHistory::default() };
    let mut test = TestJob::resumed(gang(0), &history, &survivors);
    test.job.count_unseen_restart();
    assert_eq!(test.effects(), [ask(128, &[])]);
    for survivor in &survivors {
        test.end(survivor, ExitStatus::SUCCESS);
    }
    assert_eq!(test.job.final_report().unwrap().0, FinalStatus::Succeeded);
}

#[test]
fn a_gang_that_was_lost_with_its_master_counts_one_restart() {
    for succeeded in [&[][..], &[1]] {
        let history = TaskHistory { succeeded: set(succeeded), ..TaskHistory::default() };
        let mut test = TestJob::resumed(gang(0), &history, &[]);
        test.job.count_unseen_restart();
        let notes = test.advance(500).into_iter().filter(|effect| matches!(effect, Effect::Note(_)));
        assert_eq!(Vec::from_iter(notes), [restart(1, 0)]);
        test.start_gang(1);
    }
}

#[test]
fn a_new_attempt_says_that_it_cannot_tell_failed_tasks_from_stopped_ones() {
    let history = TaskHistory { failures: [(0, 1), (1, 1), (2, 1)].into(), ..TaskHistory::default() };
    let (_, text) = TestJob::resumed(gang(0), &history, &[]).job.final_report().unwrap();
    assert!(text.contains("may only have been stopped"), "{text}");
}
