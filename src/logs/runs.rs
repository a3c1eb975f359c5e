//! Merges all the runs of each task into one standard output, and tracks whose output is complete. It does no I/O.
//!
//! A task that is evicted or retried prints everything again, and only its newest run counts. Bytes that the new run
//! repeats are skipped. Where it prints something else, the earlier bytes must be removed from the output. Only
//! checksums of the earlier bytes are kept.

use std::collections::BTreeMap;

use model::records::{ContainerId, ExitStatus, TaskSet};

/// Runs are compared in blocks of this size, so at most one block of a rerun's output is held back.
const BLOCK_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) enum Edit {
    Write(Vec<u8>),
    /// Remove this many of the bytes that were last written for the task.
    Rewind(u64),
}

#[derive(Default)]
pub(super) struct Runs {
    tasks: BTreeMap<u32, Task>,
    /// How many tasks have succeeded with complete output.
    pub(super) succeeded: u32,
    pub(super) has_reruns: bool,
}

struct Task {
    newest: ContainerId,
    /// The exit status of the newest run, once all of its output has arrived.
    exit: Option<ExitStatus>,
    has_loss: bool,
    written: Transcript,
    /// Present while the newest run's output still repeats what has already been written.
    rerun: Option<Rerun>,
    /// The last line of a run that was cut short. It is written only if no other run follows.
    unfinished_line: Vec<u8>,
}

/// What has been written for a task.
#[derive(Default)]
struct Transcript {
    length: u64,
    /// One for each block, of which the last may be incomplete.
    checksums: Vec<u32>,
}

#[derive(Default)]
struct Rerun {
    matched_blocks: usize,
    /// The start of the next block.
    held: Vec<u8>,
}

impl Runs {
    /// Records the run if it is new. Returns `None` if a later run has replaced it.
    fn newest(&mut self, task: u32, container: ContainerId) -> Option<&mut Task> {
        let state = self.tasks.entry(task).or_insert_with(|| Task::new(container, Transcript::default()));
        if container > state.newest {
            self.has_reruns = true;
            self.succeeded -= u32::from(state.has_succeeded());
            *state = Task::new(container, std::mem::take(&mut state.written));
        }
        (container == state.newest).then_some(state)
    }

    /// Records that the container is a run of the task, for output that is not compared with earlier runs.
    pub(super) fn note_run(&mut self, task: u32, container: ContainerId) {
        self.newest(task, container);
    }

    pub(super) fn output(&mut self, task: u32, container: ContainerId, bytes: Vec<u8>) -> Vec<Edit> {
        let Some(state) = self.newest(task, container) else { return Vec::new() };
        state.output(bytes)
    }

    pub(super) fn unfinished_line(&mut self, task: u32, container: ContainerId, line: &[u8]) {
        if let Some(state) = self.newest(task, container) {
            state.unfinished_line.extend(line);
        }
    }

    pub(super) fn lost(&mut self, task: u32, container: ContainerId) {
        if let Some(state) = self.newest(task, container).filter(|state| state.exit.is_none()) {
            state.has_loss = true;
        }
    }

    pub(super) fn ended(&mut self, task: u32, container: ContainerId, exit: ExitStatus) -> Vec<Edit> {
        let Some(state) = self.newest(task, container).filter(|state| state.exit.is_none()) else {
            return Vec::new();
        };
        state.exit = Some(exit);
        let edits = if exit == ExitStatus::SUCCESS { state.finish() } else { Vec::new() };
        let has_succeeded = state.has_succeeded();
        self.succeeded += u32::from(has_succeeded);
        edits
    }

    /// Releases the output that was held back in case another run followed.
    pub(super) fn finish(&mut self) -> Vec<(u32, Vec<Edit>)> {
        let is_holding = |state: &Task| {
            !state.unfinished_line.is_empty()
                || state.rerun.as_ref().is_some_and(|rerun| !rerun.held.is_empty())
        };
        let mut edits = Vec::new();
        for (task, state) in self.tasks.iter_mut().filter(|(_, state)| is_holding(state)) {
            edits.push((*task, state.finish()));
        }
        edits
    }

    /// Those of the tasks for which no successful run's output has arrived complete.
    pub(super) fn missing(&self, tasks: &TaskSet) -> TaskSet {
        let is_missing = |task: &u32| !self.tasks.get(task).is_some_and(Task::has_succeeded);
        tasks.ranges().flatten().filter(is_missing).map(|task| task..task + 1).collect()
    }
}

impl Task {
    fn new(newest: ContainerId, written: Transcript) -> Self {
        let rerun = (written.length > 0).then(Rerun::default);
        Self { newest, exit: None, has_loss: false, written, rerun, unfinished_line: Vec::new() }
    }

    fn has_succeeded(&self) -> bool {
        self.exit == Some(ExitStatus::SUCCESS) && !self.has_loss
    }

    fn output(&mut self, bytes: Vec<u8>) -> Vec<Edit> {
        let Some(mut rerun) = self.rerun.take() else { return self.write(bytes).into_iter().collect() };
        rerun.held.extend(bytes);
        while let Some((length, checksum)) = self.written.block(rerun.matched_blocks) {
            let Some(block) = rerun.held.get(..length) else {
                self.rerun = Some(rerun);
                return Vec::new();
            };
            if crc32fast::hash(block) != checksum {
                return self.replace_rest(rerun);
            }
            rerun.held.drain(..length);
            rerun.matched_blocks += 1;
        }
        self.write(rerun.held).into_iter().collect()
    }

    /// Ends the comparison, because the newest run has printed everything and no other run will follow.
    fn finish(&mut self) -> Vec<Edit> {
        let line = std::mem::take(&mut self.unfinished_line);
        let mut edits = self.output(line);
        if let Some(rerun) = self.rerun.take() {
            edits.extend(self.replace_rest(rerun));
        }
        edits
    }

    fn replace_rest(&mut self, rerun: Rerun) -> Vec<Edit> {
        let removed = self.written.truncate(rerun.matched_blocks);
        std::iter::once(Edit::Rewind(removed)).chain(self.write(rerun.held)).collect()
    }

    fn write(&mut self, bytes: Vec<u8>) -> Option<Edit> {
        self.written.extend(&bytes);
        (!bytes.is_empty()).then_some(Edit::Write(bytes))
    }
}

impl Transcript {
    fn extend(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let used = (self.length % BLOCK_BYTES as u64) as usize;
            let so_far = if used == 0 { None } else { self.checksums.pop() };
            let mut checksum = crc32fast::Hasher::new_with_initial(so_far.unwrap_or(0));
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - used));
            checksum.update(part);
            self.checksums.push(checksum.finalize());
            self.length += part.len() as u64;
            bytes = rest;
        }
    }

    /// The block's length and checksum.
    fn block(&self, index: usize) -> Option<(usize, u32)> {
        let checksum = *self.checksums.get(index)?;
        let rest = self.length - index as u64 * BLOCK_BYTES as u64;
        Some((rest.min(BLOCK_BYTES as u64) as usize, checksum))
    }

    /// Keeps that many complete blocks, and returns the number of bytes that it drops.
    fn truncate(&mut self, blocks: usize) -> u64 {
        let kept = blocks as u64 * BLOCK_BYTES as u64;
        let removed = self.length - kept;
        self.length = kept;
        self.checksums.truncate(blocks);
        removed
    }
}

#[cfg(test)]
mod tests {
    use model::records::ApplicationId;

    use super::*;

    fn run(number: i64) -> ContainerId {
        ApplicationId::new(1, 1).attempt(1).container(number)
    }

    fn write(text: &str) -> Edit {
        Edit::Write(text.into())
    }

    #[test]
    fn a_rerun_adds_only_what_is_new() {
        let mut runs = Runs::default();
        assert_eq!(runs.output(0, run(2), "one\n".into()), [write("one\n")]);
        runs.unfinished_line(0, run(2), b"tw\n");
        assert_eq!(runs.ended(0, run(2), ExitStatus::EVICTED), []);
        assert_eq!(runs.output(0, run(3), "on".into()), []);
        assert_eq!(runs.output(0, run(4), "one\ntwo\n".into()), [write("two\n")]);
        assert_eq!(runs.output(0, run(3), "e\nlate".into()), []);
        assert_eq!(runs.missing(&std::iter::once(0..1).collect()).len(), 1);
        assert_eq!(runs.ended(0, run(4), ExitStatus::SUCCESS), []);
        assert!(
            runs.finish().is_empty()
                && runs.missing(&std::iter::once(0..1).collect()).is_empty()
                && runs.succeeded == 1
        );
    }

    #[test]
    fn a_run_is_whole_only_with_its_end_and_no_loss_and_no_newer_run() {
        let mut runs = Runs::default();
        runs.lost(0, run(2));
        runs.note_run(1, run(3));
        for (task, number) in [(0, 2), (2, 4), (3, 5)] {
            runs.ended(task, run(number), ExitStatus::SUCCESS);
        }
        runs.note_run(2, run(6));
        assert_eq!(runs.missing(&std::iter::once(0..5).collect()).ranges().collect::<Vec<_>>(), [0..3, 4..5]);
        assert_eq!(runs.succeeded, 1);
    }

    #[test]
    fn whatever_the_runs_print_the_edits_leave_the_last_ones_output() {
        let mut random = fastrand::Rng::with_seed(1);
        let common: Vec<u8> = (0..3 * BLOCK_BYTES).map(|_| random.u8(..)).collect();
        let lengths =
            [0, 1, 100, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 2 * BLOCK_BYTES, common.len()];
        for _ in 0..200 {
            let mut runs = Runs::default();
            let mut file = Vec::new();
            let mut printed = Vec::new();
            for number in 1..=3 {
                printed = common[..random.choice(lengths).unwrap()].to_vec();
                if !printed.is_empty() && random.bool() {
                    let place = random.usize(..printed.len());
                    printed[place] ^= 1;
                }
                let mut edits = Vec::new();
                for chunk in printed.chunks(random.usize(1000..100_000)) {
                    edits.extend(runs.output(0, run(number), chunk.to_vec()));
                }
                let exit = if number == 3 { ExitStatus::SUCCESS } else { ExitStatus::EVICTED };
                edits.extend(runs.ended(0, run(number), exit));
                for edit in edits {
                    match edit {
                        Edit::Write(bytes) => file.extend(bytes),
                        Edit::Rewind(count) => file.truncate(file.len() - count as usize),
                    }
                }
            }
            assert!(file == printed);
        }
    }
}
