use super::*;

const ABSOLUTE: &str = ". queues=a,b;  a [memory=8Gi,~vcores=8];  b [memory=24576,vcores=8]";
const DOMINANT: &str =
    "! resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";

#[test]
fn qp_20_weights_normalise_per_label() {
    let tree = tree(&[". queues=a x:100w y:100w z:100w;  a 100w {x,y,z} x:100w y:100w z:70w"]);
    for partition in ["", "x", "y", "z"] {
        assert_fractions(&tree, partition, &[("root", 1.0, 1.0), ("a", 1.0, 1.0)]);
    }
}

#[test]
fn percentages_and_weights_alternate_between_levels() {
    let tree = tree(&[". queues=a,b;  a 1w;  b 3w queues=x,y;  b.x 40;  b.y 60"]);
    assert_fractions(&tree, "", &[("a", 0.25, 1.0), ("b", 0.75, 1.0), ("x", 0.3, 1.0), ("y", 0.45, 1.0)]);
    assert_eq!(["a", "x"].map(|queue| share(&tree, queue, "", 1).reported_capacity()), [0.0, 0.4]);
}

#[test]
fn amounts_are_scaled_down_to_fit() {
    let tree = tree(&[ABSOLUTE]);
    assert_eq!(guarantees(&tree, 16384, ["a", "b"]), [4096, 12288]);
    assert_eq!(guarantees(&tree, 65536, ["a", "b"]), [8192, 24576]);
    assert_eq!(["a", "b"].map(|queue| share(&tree, queue, "", 65536).absolute_capacity), [0.125, 0.375]);
    assert_eq!(tree.shares("", &Resources::ZERO)[&tree.find("a").unwrap().id].absolute_capacity, 0.0);
}

#[test]
fn an_absolute_maximum_is_the_lesser_of_its_own_and_the_parents() {
    let tree = tree(&[ABSOLUTE, "a maximum-capacity=[memory=16Gi,gpu=1];  b maximum-capacity=50"]);
    assert_eq!(share(&tree, "a", "", 65536).maximum, Resources::new(16384, 100));
    assert_eq!(share(&tree, "a", "", 10000).maximum.memory_mb, 10000);
    assert_eq!(share(&tree, "b", "", 65536).maximum.memory_mb, 65536);
    assert_says(&describe(tree.warnings()), "`gpu` is not memory, vcores or in yarn.resource-types");
}

#[test]
fn the_dominant_calculator_measures_amounts_by_their_largest_share() {
    assert_eq!(share(&tree(&[ABSOLUTE, DOMINANT]), "a", "", 819_200).capacity, 0.08);
}

#[test]
fn outside_legacy_mode_amounts_come_first_then_percentages_then_weights() {
    let mixed = "! legacy-queue-mode.enabled=false;  . queues=a,b,c,d;  a [memory=2048,vcores=20];  b 25;  c 1w;  d 3w";
    assert_eq!(guarantees(&tree(&[mixed]), 10240, ["a", "b", "c", "d"]), [2048, 2048, 1536, 4608]);
    assert_eq!(share(&tree(&[mixed]), "c", "", 10240).reported_capacity(), 0.15);
    assert_eq!(guarantees(&tree(&[mixed, "b [memory=6144]"]), 4096, ["a", "b", "c"]), [1024, 3072, 0]);
    let tree = tree(&[mixed, "c [memory=90%,vcores=1w]"]);
    assert_eq!(share(&tree, "c", "", 10240).guaranteed, Resources::new(6144, 15));
    assert_eq!(guarantees(&tree, 10240, ["d"]), [0]);
}

#[test]
fn a_label_gives_nothing_without_keys_and_idle_room_with_a_capacity_of_zero() {
    let tree = tree(&[". queues=a,b,c;  a 100 x:100;  b x:0"]);
    assert_fractions(&tree, "x", &[("b", 0.0, 1.0), ("c", 0.0, 0.0)]);
}

#[test]
fn products_are_not_rounded_down_by_floating_point_error() {
    assert_eq!(guarantees(&tree(&[T7, "a 29;  b 71"]), 100, ["a", "b"]), [29, 71]);
}

#[test]
fn roots_maximum_is_honoured_and_minus_one_means_all() {
    assert_fractions(&tree(&[T7, ". 100/80;  a 50/-1;  b 50/0"]), "", &[("a", 0.5, 0.8), ("b", 0.5, 0.0)]);
}

#[test]
fn a_leafs_ceilings_follow_from_its_share() {
    let ceilings = |keys| {
        let tree = tree(&[T7, "a 29/80;  b 71", keys]);
        let leaf = tree.find("a").unwrap();
        let share = share(&tree, "a", "", 102_400);
        (tree.application_ceiling(leaf, share.absolute_capacity), tree.user_ceiling(leaf, &share).memory_mb)
    };
    assert_eq!(ceilings(""), (2900, 29_696));
    assert_eq!(ceilings("a user-limit-factor=2 maximum-applications=7"), (7, 59_392));
    assert_eq!(ceilings("a user-limit-factor=9;  ! global-queue-max-application=50"), (50, 81_920));
    assert_eq!(ceilings("a 0;  b 100"), (0, 81_920));
}
