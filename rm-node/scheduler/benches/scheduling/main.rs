//! The scheduler alone, at a usual size and at ten times that. Where the work is the same at both, the time
//! should be too. If it grows with the size, the scheduler scans something.
//!
//! ```text
//! cargo bench -p scheduler [FILTER]
//! ```

mod cluster;

use cluster::{Cluster, GRANTS_PER_TURN, Shape};
use divan::Bencher;

const SCALES: [usize; 2] = [1, 10];
const USUAL: Shape =
    Shape { nodes: 1000, applications: 400, queues: 10, waiting_asks: 1000, full_percent: 80 };

fn main() {
    divan::main();
}

fn all_times(scale: usize) -> Shape {
    Shape {
        nodes: scale * USUAL.nodes,
        applications: scale * USUAL.applications,
        queues: scale * USUAL.queues,
        waiting_asks: scale * USUAL.waiting_asks,
        ..USUAL
    }
}

/// An ask, its grants, their starts, and as many ends. An item is one grant.
#[divan::bench_group(sample_count = 50, sample_size = 200)]
mod grants {
    use super::*;

    fn turn_over(bencher: Bencher, shape: Shape) {
        let mut cluster = Cluster::new(shape);
        bencher.counter(GRANTS_PER_TURN).bench_local(|| cluster.turn_over());
    }

    #[divan::bench(args = SCALES.map(|scale| scale * USUAL.nodes))]
    fn nodes(bencher: Bencher, nodes: usize) {
        turn_over(bencher, Shape { nodes, ..USUAL });
    }

    #[divan::bench(args = SCALES.map(|scale| scale * USUAL.applications))]
    fn applications(bencher: Bencher, applications: usize) {
        turn_over(bencher, Shape { applications, ..USUAL });
    }

    #[divan::bench(args = SCALES.map(|scale| scale * USUAL.queues))]
    fn queues(bencher: Bencher, queues: usize) {
        turn_over(bencher, Shape { queues, ..USUAL });
    }

    #[divan::bench(args = SCALES.map(|scale| scale * USUAL.waiting_asks))]
    fn waiting_asks(bencher: Bencher, waiting_asks: usize) {
        turn_over(bencher, Shape { waiting_asks, ..USUAL });
    }

    #[divan::bench(args = SCALES)]
    fn nearly_full_with_everything_times(bencher: Bencher, scale: usize) {
        turn_over(bencher, Shape { full_percent: 93, ..all_times(scale) });
    }
}

#[divan::bench_group(sample_count = 20, sample_size = 10)]
mod with_everything_times {
    use super::*;

    #[divan::bench(args = SCALES)]
    fn a_node_joins_and_leaves(bencher: Bencher, scale: usize) {
        let mut cluster = Cluster::new(all_times(scale));
        bencher.bench_local(|| cluster.pass_node_through());
    }

    #[divan::bench(args = SCALES)]
    fn an_application_comes_and_goes(bencher: Bencher, scale: usize) {
        let mut cluster = Cluster::new(all_times(scale));
        bencher.bench_local(|| cluster.pass_application_through());
    }

    /// This work does grow with the cluster. An item is one container.
    #[divan::bench(args = SCALES, sample_count = 5, sample_size = 1)]
    fn a_new_leader_takes_over(bencher: Bencher, scale: usize) {
        let cluster = Cluster::new(all_times(scale));
        bencher.counter(cluster.containers()).bench_local(|| cluster.successor());
    }
}
