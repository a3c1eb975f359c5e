//! Which containers and files are uploaded.

use super::*;

#[test]
fn patterns_choose_the_files() {
    for (patterns, while_running, at_end) in [
        (["", "", "", ""], "a.log b.log out", "a.log b.log out"),
        (["log", "^b", "", ""], "a.log", "a.log"),
        ([r"(?<!b)\.log", "", "", ""], "a.log", "a.log"),
        (["out", "", r"\Q.log\E$", "b"], "a.log", "a.log out"),
    ] {
        let mut site = Site::new(&[ROLLS]);
        let [include, exclude, rolled_include, rolled_exclude] = patterns.map(str::to_owned);
        site.context =
            LogAggregationContext { include, exclude, rolled_include, rolled_exclude, ..site.context };
        ["a.log", "b.log", "out"].into_iter().for_each(|name| site.append(1, name, "line\n"));
        site.upload(Rolling);
        assert_eq!(site.names().join(" ").replace("1/", ""), while_running);
        assert!(site.lost().is_empty(), "a later upload may take the others");
        assert_eq!(site.upload(ApplicationEnded), at_end == "a.log b.log out");
        assert_eq!(site.names().join(" ").replace("1/", ""), at_end);
        let all = BTreeSet::from_iter(site.names().into_iter().chain(site.lost()));
        assert_eq!((all.len(), site.names().len() + site.lost().len()), (3, 3));
    }
    let mut site = Site::new(&[]);
    site.context.exclude = "(open".to_owned();
    assert!(format!("{:#}", site.try_upload(ApplicationEnded).unwrap_err()).contains("`(open`"));
}

#[test]
fn policies_choose_the_containers() {
    for (policy, parameters, expected) in [
        ("AllContainer", "", "1234567"),
        ("NoneContainer", "", ""),
        ("AMOnly", "", "1"),
        ("AMOrFailedContainer", "", "124"),
        ("FailedContainer", "", "24"),
        ("FailedOrKilledContainer", "", "234"),
        ("LimitSizeContainer", "", "123567"),
        ("SampleContainer", "SR:0.5,MIN:1", "12346"),
        ("Unknown", "", "1"),
    ] {
        let mut site =
            Site::new(&[("yarn.nodemanager.log-aggregation.policy.class", "x.AMOnlyLogAggregationPolicy")]);
        site.context.policy = format!("org.apache.hadoop.{policy}LogAggregationPolicy");
        site.context.policy_parameters = parameters.to_owned();
        for (number, exit) in (1..).zip([0, 1, -105, -109, 0, 0, 0]) {
            site.append(number, "stdout", "line\n");
            site.exits.insert(number, exit);
        }
        site.upload(ApplicationEnded);
        assert_eq!(site.names().concat().replace("/stdout", ""), expected, "{policy}");
        let counts = if expected.is_empty() { (0, 0) } else { (1, 7 - expected.len()) };
        assert_eq!((site.paths().len(), site.lost().len()), counts, "{policy}");
    }
}
