use super::*;

impl TestJob {
    /// The RM stores the kill.
    pub(super) fn kill(&mut self, task: u32) -> Vec<Effect> {
        assert_eq!(self.job.on_order(TaskOrder::Kill(task), self.now), None);
        assert_eq!(
            self.effects(),
            [Effect::Note(TaskNotes { killed: set(&[task]), ..TaskNotes::default() })]
        );
        self.job.on_kills_stored(&set(&[task]));
        self.effects()
    }
}

#[test]
fn a_killed_task_is_stopped_and_uses_no_retry() {
    let mut test = TestJob::new(spec(2, |spec| spec.retries = 5));
    let running = test.start(0);
    assert_eq!(test.kill(0), [Effect::Stop(running.clone())]);
    assert_eq!(test.job.on_order(TaskOrder::Kill(0), test.now), None);
    test.advance(2000);
    assert_eq!(test.job.on_order(TaskOrder::Kill(0), test.now).unwrap().unwrap().running.len(), 1);
    assert_eq!(test.end(&running, ExitStatus::KILLED_BY_MASTER), []);
    assert_eq!(test.kill(1), [ask(128, &[])]);
    assert_eq!(test.job.on_order(TaskOrder::Kill(1), test.now).unwrap().unwrap().failed, set(&[1]));
    assert!(test.job.final_report().unwrap().1.contains("task 1 was killed"));
}

#[test]
fn only_a_task_that_has_yet_to_end_can_be_killed() {
    let mut test = TestJob::new(spec(4, |spec| spec.indexes = Some(set(&[0, 1]))));
    let done = test.start(0);
    test.end(&done, ExitStatus::SUCCESS);
    for (task, why) in [(0, "already succeeded"), (2, "does not run"), (u32::MAX, "there is no task")] {
        let refusal = test.job.on_order(TaskOrder::Kill(task), test.now).unwrap().unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
    assert_eq!(test.effects(), []);
}

#[test]
fn a_new_attempt_finishes_the_kills_of_the_last() {
    let notes = TaskNotes { killed: set(&[0, 1]), ..TaskNotes::default() };
    let history = TaskHistory { notes, ..TaskHistory::default() };
    let mut test = TestJob::resumed(spec(3, |_| {}), &history, &[container(0, 1)]);
    assert_eq!(test.effects(), [Effect::Stop(container(0, 1)), ask(128, &[2])]);
}
