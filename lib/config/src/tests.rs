use std::fs;

use model::records::Unit;
use tempfile::TempDir;

use super::*;

const XI: &str = r#"xmlns:xi="http://www.w3.org/2001/XInclude""#;

fn property(name: &str, value: &str) -> String {
    format!("<property><name>{name}</name><value>{value}</value></property>\n")
}

fn document(body: &str) -> String {
    format!("<configuration {XI}>\n{body}</configuration>\n")
}

fn folder<T: AsRef<[u8]>>(files: &[(&str, T)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    dir
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Configuration, ConfigError> {
    Configuration::load_dir(folder(&[(YARN_SITE, bytes)]).path())
}

fn with(pairs: &[(&str, &str)]) -> Configuration {
    let mut conf = Configuration::default();
    for (key, value) in pairs.iter() {
        conf.set(key, value);
    }
    conf
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, ConfigError>, phrase: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(phrase), "{message}");
}

#[test]
fn the_last_definition_wins_unless_it_is_empty_or_an_earlier_one_is_final() {
    let core = property("a", "1") + &property("b", "1") + r#"<property name="c" value="1" final="true"/>"#;
    let yarn =
        [("a", "2"), ("a", "3"), ("b", ""), ("c", "2"), ("d", " ")].map(|(k, v)| property(k, v)).concat();
    let dir = folder(&[("core-site.xml", document(&core)), (YARN_SITE, document(&yarn))]);
    let conf = Configuration::load_dir(dir.path()).unwrap();
    assert_eq!(conf.iter().collect::<Vec<_>>(), [("a", "3"), ("b", "1"), ("c", "1"), ("d", " ")]);
    assert_eq!(conf.origin("a"), Origin::file(&dir.path().join(YARN_SITE)).at(3));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = document(&property("name", "café"));
    let declared = |encoding: &str| format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\n{clean}");
    let utf16 = |text: String, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let variants: [Vec<u8>; 12] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        utf16(format!("\u{feff}{}", declared("UTF-16")), u16::to_le_bytes),
        utf16(declared("UTF-16"), u16::to_be_bytes),
        declared("ISO-8859-1").chars().map(|c| c as u8).collect(),
        declared("UTF-16").into(),
        format!("\n\n{}", declared("UTF-8")).into(),
        format!("<?xml-stylesheet type=\"text/xsl\" href=\"configuration.xsl\"?>\n{clean}").into(),
        document(&property("\n  name\n", " ca<!-- was: tea -->f&#233;\n")).into(),
        document(&property("name", "<![CDATA[café]]>")).into(),
        format!("<!DOCTYPE c [<!ENTITY drink 'café'>]>{}", document(&property("name", "&drink;"))).into(),
        "<settings><group><property name='name' value='café'/></group></settings>".into(),
    ];
    for (index, bytes) in variants.iter().enumerate() {
        assert_eq!(load(bytes).unwrap().text("name").unwrap().as_deref(), Some("café"), "variant {index}");
    }
}

#[test]
fn a_bad_file_is_named_with_its_line() {
    assert_refused(
        load("\n<configuration>\n<property>\n</configuration>"),
        "yarn-site.xml:4: this is not well-formed",
    );
    assert_refused(load("<configuration>\n<property>\n"), "yarn-site.xml:2: this is not well-formed");
    assert_refused(load(b"<c>\n\n<!-- caf\xe9 --></c>"), "yarn-site.xml:3: this line is not valid UTF-8");
    let unknown = load(format!("<?xml version='1.0' encoding='EBCDIC-9'?>{}", document("")));
    assert_refused(unknown, "encoding='EBCDIC-9'?>` is unknown");
    assert_refused(load("a=1"), "not an XML file");
    assert_refused(load(vec![b' '; MAX_FILE_BYTES + 1]), "16 MiB");
    assert_refused(Configuration::load_dir(folder(&[("other", "")]).path()), "no yarn-site.xml");
    let conf = load(document(&property("size", "8\u{9b}g"))).unwrap();
    assert_refused(
        conf.number("size", 0_i64),
        "yarn-site.xml:2: size is `8\\u{9b}g`; expected a whole number",
    );
}

#[test]
fn a_queue_file_must_describe_queues_unless_a_lower_layer_does() {
    let queues = document(&property("yarn.scheduler.capacity.root.queues", "a"));
    let load = |site: &str, file: &str| {
        Configuration::load_queues(folder(&[(YARN_SITE, site), (QUEUE_FILE, file)]).path(), None)
    };
    let fair = "<allocations><queue name='a'/></allocations>";
    assert_refused(
        load(&document(""), fair),
        "capacity-scheduler.xml: yarn.scheduler.capacity.root.queues is not set",
    );
    assert!(load(&queues, &document("")).unwrap().contains("yarn.scheduler.capacity.root.queues"));
}

#[test]
fn entities_are_internal_and_bounded() {
    let other = folder(&[("other", "text")]);
    let external = format!("<!DOCTYPE c [<!ENTITY e SYSTEM '{}'>]>", other.path().join("other").display());
    assert_refused(load(external + &document(&property("a", "&e;"))), "external entities are never loaded");
    let large = format!("<!DOCTYPE c [<!ENTITY e '{}'>]>", "x".repeat(100_000));
    assert_refused(load(large + &document(&property("a", &"&e;".repeat(10_000)))), "16 MiB");
}

#[test]
fn an_entity_cannot_bring_in_a_character_that_xml_forbids() {
    let entity = "<!DOCTYPE c [\n<!ENTITY e 'a\u{1}b'>]>".to_owned();
    let loaded = load(entity + &document("<property name='a' value='&e;'/>"));
    assert_refused(loaded, "2: XML does not allow the character U+0001");
}

#[test]
fn includes_are_spliced_in_place_and_a_fallback_is_used_only_for_a_missing_file() {
    let include = |href: &str, fallback: &str| {
        format!(
            "<xi:include href='{href}'><xi:fallback>{}</xi:fallback></xi:include>",
            property(fallback, "yes")
        )
    };
    let outer = property("a", "1")
        + &include("inner.xml", "unused")
        + &property("b", "3")
        + &include("no.xml", "used");
    let inner = property("a", "2") + &property("b", "2");
    let dir = folder(&[(YARN_SITE, document(&outer)), ("inner.xml", document(&inner))]);
    let conf = Configuration::load_dir(dir.path()).unwrap();
    assert_eq!(conf.iter().collect::<Vec<_>>(), [("a", "2"), ("b", "3"), ("used", "yes")]);
    assert!(conf.origin("a").file.ends_with("inner.xml"));
}

#[test]
fn a_missing_remote_or_circular_include_is_refused() {
    for (href, phrase) in
        [("no.xml", "no such file"), ("http://127.0.0.1:1/a", "only local"), (YARN_SITE, "cycle")]
    {
        assert_refused(load(document(&format!("<xi:include href='{href}'/>"))), phrase);
    }
}

#[test]
fn variables_expand_on_reading() {
    let mut conf =
        with(&[("host", "h1"), ("which", "host"), ("self", "x${self}"), ("a", "${b}"), ("b", "${a}")]);
    let path = std::env::var("PATH").unwrap();
    for (written, read) in [
        ("${host}:${${which}}", "h1:h1"),
        ("${host} ${unknown} ${host}", "h1 ${unknown} ${host}"),
        ("${self}", "${self}"),
        ("${env.PATH}", &path),
        ("${env.HEDDLE_NEVER_SET:-a-b} ${env.HEDDLE_NEVER_SET-c}", "a-b c"),
        ("${} ${a b} $", "${} ${a b} $"),
    ] {
        conf.set("key", written);
        assert_eq!(conf.text("key").unwrap().as_deref(), Some(read));
    }
    assert_refused(conf.text("a"), "cycle");
}

#[test]
fn values_are_read_by_type() {
    let conf =
        with(&[("hex", " 0x10 "), ("float", "1e1f"), ("nan", "NaN"), ("on", " TRUE\n"), ("list", "a, ,b ,")]);
    assert_eq!(conf.number("hex", 0_u8), Ok(16));
    assert_eq!(conf.number("float", 0.0), Ok(10.0));
    assert_eq!(conf.millis("absent", 5), Ok(Duration::from_millis(5)));
    assert_eq!((conf.flag("on", false), conf.flag("hex", true)), (Ok(true), Ok(true)));
    assert_eq!(conf.list("list").unwrap(), ["a", "b"]);
    assert_refused(conf.number("nan", 0.0), "`NaN`");
    assert_refused(with(&[("port", "65536")]).number("port", 0_u16), "from 0 to 65535");
}

#[test]
fn written_xml_loads_as_the_same_values() {
    let conf = with(&[("a<", " x & <y> ]]> \r\n"), ("b", "${a}")]);
    assert!(load(conf.to_xml()).unwrap().iter().eq(conf.iter()));
}

#[test]
fn managers_take_their_addresses_from_hostnames_and_defaults() {
    let single = &managers(&Configuration::default()).unwrap()[0];
    assert_eq!((&*single.client, &*single.peer), ("127.0.0.1:8032", "127.0.0.1:8034"));
    let mut conf = with(&[
        ("yarn.resourcemanager.ha.enabled", "true"),
        ("yarn.resourcemanager.ha.rm-ids", "a, b"),
        ("yarn.resourcemanager.hostname.a", "first"),
        ("yarn.resourcemanager.webapp.address.a", "[::1]:80"),
    ]);
    assert_refused(managers(&conf), "yarn.resourcemanager.hostname.b is not set");
    conf.set("yarn.resourcemanager.address.b", "http://second:1/");
    let [a, b] = &managers(&conf).unwrap()[..] else { panic!("expected two managers") };
    assert_eq!(
        [&a.admin, &a.web, &b.client, &b.tracker],
        ["first:8033", "[::1]:80", "second:1", "second:8031"]
    );
    conf.set("yarn.resourcemanager.address.b", "second:99999");
    assert_refused(managers(&conf), "HOST:PORT");
}

#[test]
fn keys_with_no_effect_are_listed_with_the_nearest_real_key() {
    let keys = [
        "fs.defaultFS",
        "yarn.acl.enable",
        "yarn.client.failover-max-attempts",
        "yarn.resourcemanager.adress.rm2",
        "yarn.resourcemanager.zk-address",
        "hadoop.log.dir",
        "hadoop.rpc.protecton",
        "yarn.schedular.capacity.root.queues",
        "yarn.sharedcache.enabled",
    ];
    assert_eq!(
        ineffective_keys(&with(&keys.map(|key| (key, "1"))))
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        [
            "hadoop.rpc.protecton has no effect; did you mean hadoop.rpc.protection?",
            "yarn.resourcemanager.adress.rm2 has no effect; did you mean yarn.resourcemanager.address.rm2?",
            "yarn.resourcemanager.zk-address has no effect",
            "yarn.schedular.capacity.root.queues has no effect; did you mean yarn.scheduler.capacity.root.queues?",
            "yarn.sharedcache.enabled has no effect",
        ]
    );
}

#[test]
fn a_deprecated_name_means_the_same_as_the_present_one() {
    let old = property("fs.defaultFS", "file:///")
        + &property("fs.default.name", "hdfs://nn")
        + &property("yarn.resourcemanager.display.per-user-apps", "true")
        + &property("staging", "${fs.default.name}/tmp");
    let conf = load(document(&old)).unwrap();
    assert_eq!(conf.text("fs.defaultFS").unwrap().as_deref(), Some("hdfs://nn"));
    assert_eq!(conf.text("staging").unwrap().as_deref(), Some("hdfs://nn/tmp"));
    assert_eq!(conf.flag("yarn.webapp.filter-entity-list-by-user", false), Ok(true));
    assert!(ineffective_keys(&conf).is_empty());
}

#[test]
fn resource_types_have_units_and_amounts_are_converted_to_them() {
    let mut conf =
        with(&[("yarn.resource-types", "disk, yarn.io/gpu"), ("yarn.resource-types.disk.units", "G")]);
    let units: Vec<_> = resource_types(&conf).unwrap().custom.iter().map(|declared| declared.unit).collect();
    assert_eq!(units, [Unit::Giga, Unit::One]);
    conf.set("yarn.resource-types.disk.units", "GB");
    assert_refused(resource_types(&conf), "yarn.resource-types.disk.units is `GB`");
    let amounts = ["512", "8Gi", "8 G", "8g", "1.5Gi", "-1"].map(|text| amount(text, Unit::Mebi));
    assert_eq!(amounts, [Some(512), Some(8192), Some(7629), None, None, None]);
}
