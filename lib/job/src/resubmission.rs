//! Submits a job again, as a rerun or as a run of a schedule.

use anyhow::Result;
use hadoop::token::Credentials;
use model::records::{
    ApplicationId, LaunchContext, LocalResource, ResourceUrl, Submission, TaskSet, Timestamp,
};
use model::upload::UPLOAD_SCHEME;

use crate::spec::Spec;

/// The time for which a scheduled run was due, in RFC 3339.
const SCHEDULED_TIME_VARIABLE: &str = "HEDDLE_SCHEDULED_TIME";

fn is_uploaded(resource: &LocalResource) -> bool {
    resource.url.scheme == UPLOAD_SCHEME
}

impl Spec {
    pub fn of_submission(submission: &Submission) -> Result<Self> {
        let (spec, _) = Self::find_in(&Credentials::parse(&submission.master_launch.tokens)?)?;
        Ok(spec)
    }

    /// `earlier` under a new id, with this description and a new job key, and without its start conditions.
    pub fn resubmission(&self, earlier: &Submission, id: ApplicationId) -> Result<Submission> {
        let tokens = self.submission(id, &earlier.name)?.master_launch.tokens;
        let master_launch = LaunchContext { tokens, ..earlier.master_launch.clone() };
        Ok(Submission { id, master_launch, conditions: None, ..earlier.clone() })
    }

    /// Returns `None` if no task is left. A gang that has any task left keeps them all.
    pub fn without_tasks(mut self, done: &TaskSet) -> Option<Self> {
        let mut left = self.tasks_to_run();
        for task in done.ranges().flat_map(|range| range.start..range.end.min(self.tasks)) {
            left.remove(task);
        }
        if left.is_empty() {
            return None;
        }
        if !self.gang {
            self.indexes = Some(left);
        }
        Some(self)
    }

    pub fn tokens(&self) -> Result<Credentials> {
        Ok(Credentials::parse(&self.launch.tokens)?)
    }

    pub fn set_scheduled_time(&mut self, time: &str) {
        self.launch.set_variable(SCHEDULED_TIME_VARIABLE, time);
    }

    /// Whether the tasks, or the AM of this submission of the job, get an uploaded file.
    pub fn needs_upload(&self, submission: &Submission) -> bool {
        self.launch.resources.values().chain(submission.master_launch.resources.values()).any(is_uploaded)
    }

    /// The sources that the nodes read by themselves.
    pub fn shared_files(&self) -> impl Iterator<Item = &ResourceUrl> {
        self.launch.resources.values().filter(|resource| !is_uploaded(resource)).map(|resource| &resource.url)
    }

    /// For a job that starts later, and is to read its shared files as they are then.
    pub fn accept_changes_of_shared_files(&mut self) {
        for resource in self.launch.resources.values_mut().filter(|resource| !is_uploaded(resource)) {
            // A negated time is the latest modification time that a node accepts.
            resource.modified = -Timestamp::MAX;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(tasks: &[u32]) -> TaskSet {
        tasks.iter().map(|task| *task..task + 1).collect()
    }

    fn spec(tasks: u32) -> Spec {
        let mut spec = Spec::new(LaunchContext::exact(["true"]));
        spec.tasks = tasks;
        spec
    }

    #[test]
    fn each_rerun_has_the_tasks_that_the_one_before_has_left() {
        let second = spec(5).without_tasks(&set(&[0, 2])).unwrap();
        assert_eq!((second.tasks, second.tasks_to_run()), (5, set(&[1, 3, 4])));
        let third = second.without_tasks(&set(&[3])).unwrap();
        assert_eq!(third.tasks_to_run(), set(&[1, 4]));
        assert!(third.without_tasks(&set(&[1, 4])).is_none());
    }

    #[test]
    fn a_gang_is_run_again_whole_or_not_at_all() {
        let mut gang = spec(3);
        gang.gang = true;
        assert_eq!(gang.clone().without_tasks(&set(&[0, 1])), Some(gang.clone()));
        assert_eq!(gang.without_tasks(&set(&[0, 1, 2])), None);
    }

    #[test]
    fn a_resubmission_has_a_key_of_its_own() {
        let spec = spec(2);
        let mut first = spec.submission(ApplicationId::new(1, 1), "name").unwrap();
        first.queue = "etl".to_owned();
        first.conditions = Some(Default::default());
        let second = spec.resubmission(&first, ApplicationId::new(1, 2)).unwrap();
        assert_eq!((second.id.number, &*second.queue, &second.conditions), (2, "etl", &None));
        assert_eq!(Spec::of_submission(&second).unwrap(), spec);
        let permit = |submission: &Submission| {
            let (_, key) =
                Spec::find_in(&Credentials::parse(&submission.master_launch.tokens).unwrap()).unwrap();
            key.permit("challenge", "order")
        };
        assert_ne!(permit(&first), permit(&second));
    }
}
