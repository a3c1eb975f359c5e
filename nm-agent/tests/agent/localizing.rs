//! Files, archives and the cache.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::write::GzEncoder;
use model::link::Order;
use model::records::LocalResourceKind::{Archive, File as Plain, Pattern};
use model::records::{ContainerPhase, LaunchContext, LocalResource, ResourceUrl, Visibility};
use tar::EntryType::{self, Link, Regular, Symlink};
use zip::write::SimpleFileOptions;

use crate::rig::{APPLICATION, Rig, assert_ended, eventually, exact, local, shell, with};

pub(crate) const NEW_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out certificate";

fn zip(rig: &Rig, name: &str, entries: &[(&str, &str)]) -> PathBuf {
    let mut archive = zip::ZipWriter::new(File::create(rig.path(name)).unwrap());
    for (name, text) in entries {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
    rig.path(name)
}

/// Each entry has its contents, or the target of its link.
fn tgz(rig: &Rig, name: &str, entries: &[(&str, EntryType, &str)]) -> PathBuf {
    let mut archive =
        tar::Builder::new(GzEncoder::new(File::create(rig.path(name)).unwrap(), Default::default()));
    for &(name, kind, text) in entries {
        let mut header = tar::Header::new_gnu();
        let contents = if kind == Regular { text } else { "" };
        // The builder's own setter refuses the names that these tests need.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if kind == Regular { "" } else { text }).unwrap();
        header.set_entry_type(kind);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap();
    rig.path(name)
}

/// Serves `/a file`, never answers `/stalled`, and has nothing else. It counts the requests.
pub(crate) fn file_server() -> (impl Fn(&str) -> LocalResource, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let requests = Arc::new(AtomicUsize::new(0));
    let port = listener.local_addr().unwrap().port();
    let count = requests.clone();
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            count.fetch_add(1, Ordering::Relaxed);
            let reply = match head.first().and_then(|line| line.split(' ').nth(1)) {
                Some("/a%20file") => "200 OK\r\nContent-Length: 6\r\n\r\nserved",
                Some("/cut") => "200 OK\r\nContent-Length: 6\r\n\r\nser",
                Some("/unchanged") => "304 Not Modified\r\n\r\n",
                Some("/part") => "206 Partial Content\r\nContent-Length: 3\r\n\r\nser",
                Some("/stalled") => {
                    stalled.push(socket);
                    continue;
                }
                _ => "404 Not Found\r\nContent-Length: 0\r\n\r\n",
            };
            let _ = write!(socket, "HTTP/1.1 {reply}");
        }
    });
    (move |path: &str| on_loopback("http", port, path), requests)
}

pub(crate) fn on_loopback(scheme: &str, port: u16, path: &str) -> LocalResource {
    let scheme = scheme.to_owned();
    let host = Some("127.0.0.1".to_owned());
    let path = path.to_owned();
    let url = ResourceUrl { scheme, host, port: Some(port), path };
    LocalResource {
        url,
        kind: Plain,
        visibility: Visibility::Application,
        size: 0,
        modified: 0,
        pattern: None,
    }
}

fn cached(rig: &Rig) -> usize {
    fs::read_dir(rig.path("local/cache")).unwrap().count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn files_folders_and_archives_appear_under_their_names() {
    let rig = Rig::start_unprivileged(&[]).await;
    fs::create_dir(rig.path("folder")).unwrap();
    fs::write(rig.path("folder/tool"), "#!/bin/sh\nprintf tool").unwrap();
    let tarball = [("./d/x", Regular, "t"), ("soft", Symlink, "d/x"), ("hard", Link, "./d/x")];
    let jar = zip(&rig, "job.jar", &[("lib/in", "j"), ("out", "")]);
    let resources = [
        ("deep/down/tool", local(&rig.path("folder/tool"), Plain)),
        ("whole", local(&rig.path("folder"), Plain)),
        ("each/*", local(&rig.path("folder"), Plain)),
        ("zipped", local(&zip(&rig, "a.ZIP", &[("d/x", "z")]), Archive)),
        ("tarred", local(&tgz(&rig, "a.tar.gz", &tarball), Archive)),
        (
            "job.jar",
            LocalResource { pattern: Some("(?:classes/|lib/).*".to_owned()), ..local(&jar, Pattern) },
        ),
    ];
    let script = "deep/down/tool; whole/tool; each/tool; cat zipped/d/x tarred/{soft,hard} job.jar/lib/in; \
        ls job.jar/; ! test -w whole/tool";
    let mut context = shell(script);
    for (name, resource) in resources {
        context = with(context, name, resource);
    }
    let completion = rig.run(context).await;
    assert_ended(&completion, 0, &[]);
    assert_eq!(rig.output(completion.id), "tooltooltoolzttjjob.jar\nlib\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn archives_and_folders_arrive_with_their_times_names_and_linked_files() {
    const MAKE: &str = r#"
import io, os, struct, tarfile, time, zipfile
TIME = 1234567890
with tarfile.open('a.tar', 'w', format=tarfile.PAX_FORMAT) as tar:
    for name, kind, link, when in [('d', tarfile.DIRTYPE, '', TIME), ('door', tarfile.SYMTYPE, 'd', TIME),
            ('door/x', tarfile.REGTYPE, '', TIME + 0.5), (os.path.abspath('outside'), tarfile.REGTYPE, '', TIME)]:
        entry = tarfile.TarInfo(name)
        entry.type, entry.linkname, entry.mtime = kind, link, when
        tar.addfile(entry, io.BytesIO())
with zipfile.ZipFile('a.zip', 'w') as archive:
    archive.writestr(zipfile.ZipInfo('/local', time.localtime(TIME)[:6]), 'packed', zipfile.ZIP_BZIP2)
    exact = zipfile.ZipInfo('cafXX')
    exact.extra = struct.pack('<HHBI', 0x5455, 5, 1, TIME + 1)
    archive.writestr(exact, '')
    archive.writestr('windows\path', '')
unflagged = open('a.zip', 'rb').read().replace(b'cafXX', 'café'.encode())
open('a.zip', 'wb').write(unflagged)
os.makedirs('folder/sub')
os.mkdir('other')
for name in ['folder/own', 'other/shared']:
    open(name, 'w').write(name)
    os.utime(name, (TIME, TIME))
for name, text in [('near', '../own'), ('far', os.path.abspath('folder/own')), ('out', '../../other/shared'),
        ('all', '../../other'), ('nowhere', '/no/such/file')]:
    os.symlink(text, 'folder/sub/' + name)
"#;
    let rig = Rig::start(&[]).await;
    let made = Command::new("python3").args(["-c", MAKE]).current_dir(&rig.folder).status();
    assert!(made.unwrap().success());
    let outside = rig.path("outside");
    let script = format!(
        "stat -c %.1Y tar/d tar/d/x tar{} zip/local zip/café folder/own folder/sub/out; \
        cat zip/local zip/windows/path; cd folder/sub; cat near far out all/shared; echo; readlink near far nowhere",
        outside.display()
    );
    let mut context = shell(&script);
    for (name, source) in [("tar", "a.tar"), ("zip", "a.zip"), ("folder", "folder")] {
        context = with(context, name, local(&rig.path(source), Archive));
    }
    let completion = rig.run(context).await;
    assert_ended(&completion, 0, &[]);
    let output = rig.output(completion.id).replace("123456789", "");
    let contents = "packedfolder/ownfolder/ownother/sharedother/shared";
    assert_eq!(
        output,
        format!("0.0\n0.5\n0.0\n0.0\n1.0\n0.0\n0.0\n{contents}\n../own\n./../own\n/no/such/file\n")
    );
    assert!(!outside.exists());

    fs::create_dir(rig.path("other/inner")).unwrap();
    std::os::unix::fs::symlink("..", rig.path("other/inner/up")).unwrap();
    fs::create_dir(rig.path("holder")).unwrap();
    std::os::unix::fs::symlink("../other/inner", rig.path("holder/inner")).unwrap();
    let endless = rig.run(with(shell("true"), "other", local(&rig.path("holder"), Plain))).await;
    assert_ended(&endless, -1000, &["inner/up", "a folder that contains the link"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_script_with_dos_line_ends_is_named_as_the_cause() {
    let rig = Rig::start(&[]).await;
    let by_shell =
        |command: &str| LaunchContext { commands: vec![command.to_owned()], ..LaunchContext::default() };
    for (number, (text, context)) in [
        ("#!/bin/sh\r\ntrue\r\n", exact(&["./run.sh"])),
        ("#!/usr/bin/env bash\r\ntrue\r\n", by_shell("./run.sh $HOME")),
        ("cd .\r\n\r\n", by_shell("bash run.sh")),
    ]
    .into_iter()
    .enumerate()
    {
        let source = rig.path(&format!("{number}.sh"));
        fs::write(&source, text).unwrap();
        let completion = rig.run(with(context, "run.sh", local(&source, Plain))).await;
        assert!(
            completion.exit.0 > 0 && completion.diagnostics.contains("run.sh` has DOS line ends"),
            "{completion:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_bad_resource_fails_its_own_container_and_writes_nothing_outside() {
    let rig = Rig::start(&[("heddle.nm.localization.max-resource-mb", "1")]).await;
    let neighbour = rig.launch(shell(&rig.gate("go"))).await;
    let outside = rig.path("outside");
    let root = rig.folder.path().to_str().unwrap();
    let good = local(&zip(&rig, "good.zip", &[("x", "")]), Archive);
    let archive = |name, entries: &[(&str, EntryType, &str)]| local(&tgz(&rig, name, entries), Archive);
    let from = |scheme: &str, path: &str| {
        let url = ResourceUrl { scheme: scheme.to_owned(), path: path.to_owned(), ..ResourceUrl::default() };
        LocalResource { url, ..good.clone() }
    };
    fs::write(rig.path("broken.zip"), "not an archive").unwrap();
    let (served, _) = file_server();
    const LEAVES: &str = "would leave the work folder";
    for (name, resource, phrase) in [
        ("../../../../outside", good.clone(), LEAVES),
        (outside.to_str().unwrap(), good.clone(), LEAVES),
        ("", good.clone(), LEAVES),
        ("good/inner", good.clone(), LEAVES),
        ("container_tokens", good.clone(), "the node writes the container's tokens there"),
        ("a", local(&zip(&rig, "1.zip", &[("../../../../outside", "")]), Archive), LEAVES),
        ("a", archive("2.tgz", &[("../../../../outside", Regular, "")]), LEAVES),
        ("a", archive("3.tgz", &[("up", Symlink, "../../../.."), ("up/outside", Regular, "")]), LEAVES),
        ("a", archive("4.tgz", &[("door", Symlink, root), ("door/outside", Regular, "")]), LEAVES),
        ("a", archive("5.tgz", &[("conf", Link, "../../../../yarn-site.xml")]), LEAVES),
        ("a", archive("6.tgz", &[("large", Regular, &"0".repeat(2 << 20))]), "larger than 1 MiB"),
        ("a", local(&rig.path("broken.zip"), Archive), "cannot unpack"),
        ("a", LocalResource { modified: 1, ..good.clone() }, "changed on src filesystem"),
        ("a", from("file", "/no/such/file"), "file:///no/such/file: No such file"),
        ("a", local("/dev/zero".as_ref(), Plain), "neither a file nor a folder"),
        ("a", from("ftp", "/x"), "scheme `ftp`"),
        ("a", from("hdfs", "/x"), "names no host"),
        ("a", served("/missing"), "404"),
        ("a", served("/cut"), "/cut"),
        ("a", served("/unchanged"), "answered 304 Not Modified"),
        ("a", served("/part"), "answered 206"),
    ] {
        let context = with(with(shell("true"), "good", good.clone()), name, resource);
        assert_ended(&rig.run(context).await, -1000, &[phrase]);
    }
    let replacing = archive("7.tgz", &[("file", Symlink, outside.to_str().unwrap()), ("file", Regular, "x")]);
    assert_ended(&rig.run(with(shell("test -f a/file"), "a", replacing)).await, 0, &[]);
    assert!(!outside.exists());
    eventually("only the two good entries to be left", || cached(&rig) == 2).await;
    let not_a_folder = with(shell("true"), "each/*", local(&rig.path("broken.zip"), Plain));
    assert_ended(&rig.run(not_a_folder).await, -1000, &["asks for a folder's entries"]);
    rig.open("go");
    assert_ended(&rig.completion(neighbour).await, 0, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn containers_share_one_fetch_until_their_application_ends() {
    let rig = Rig::start(&[]).await;
    let (served, requests) = file_server();
    let context = with(shell("cat got"), "got", served("/a file"));
    for completion in futures_util::future::join_all([(); 4].map(|()| rig.run(context.clone()))).await {
        assert_eq!(rig.output(completion.id), "served");
    }
    assert_eq!((requests.load(Ordering::Relaxed), cached(&rig)), (1, 1));
    rig.leader().order(Order::CleanUp(APPLICATION));
    eventually("the clean-up", || {
        cached(&rig) == 0 && !rig.path(&format!("local/apps/{APPLICATION}")).exists()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_full_cache_drops_what_no_container_uses() {
    let rig = Rig::start(&[("yarn.nodemanager.localizer.cache.target-size-mb", "1")]).await;
    let using = |name: &str, script: &str| {
        fs::write(rig.path(name), vec![0; 700 << 10]).unwrap();
        with(shell(script), "data", local(&rig.path(name), Plain))
    };
    let holder = rig.launch(using("held", &format!("{}; test -s data", rig.gate("go")))).await;
    for name in ["a", "b", "c", "d"] {
        assert_ended(&rig.run(using(name, "test -s data")).await, 0, &[]);
    }
    eventually("evictions", || cached(&rig) <= 3).await;
    rig.open("go");
    assert_ended(&rig.completion(holder).await, 0, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn ff_12_one_stalled_file_call_holds_up_nothing_else() {
    let rig = Rig::start(&[]).await;
    let (served, requests) = file_server();
    let stalled = rig.launch(with(shell("true"), "data", served("/stalled"))).await;
    eventually("the request", || requests.load(Ordering::Relaxed) == 1).await;
    assert_ended(&rig.run(shell("true")).await, 0, &[]);
    assert_ended(&rig.run(with(shell("true"), "data", served("/a file"))).await, 0, &[]);
    let beats = rig.leader().heard().interval_beats;
    eventually("heartbeats", || rig.leader().heard().interval_beats > beats + 2).await;
    assert_eq!(rig.status(stalled).await.unwrap().phase, ContainerPhase::Scheduled);
    rig.stop(stalled).await;
    assert_ended(&rig.completion(stalled).await, -105, &[]);

    let impatient = Rig::start(&[("heddle.nm.localization.timeout-ms", "200")]).await;
    let left_alone = impatient.run(with(shell("true"), "data", served("/stalled"))).await;
    assert_ended(&left_alone, -1000, &["/stalled", "timed out"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_https_source_needs_a_certificate_that_the_node_trusts() {
    const SERVER: &str = "import http.server as h, ssl\n\
        server, tls = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)\n\
        tls.load_cert_chain('certificate', 'key')\n\
        server.socket = tls.wrap_socket(server.socket, server_side=True)\n\
        print(server.server_port, flush=True)\n\
        server.serve_forever()";
    let mut trusting = Rig::prepare(&[("heddle.nm.localization.ca-file", "certificate")]).await;
    let made =
        Command::new("openssl").args(NEW_CERTIFICATE.split(' ')).current_dir(&trusting.folder).output();
    assert!(made.unwrap().status.success());
    fs::write(trusting.path("data"), "secret").unwrap();
    trusting.start_agent().await;
    let mut server =
        shell(&format!("cd {} && exec python3 -c \"$SERVER\"", trusting.folder.path().display()));
    server.environment.insert("SERVER".to_owned(), SERVER.to_owned());
    let port = trusting.numbers(trusting.launch(server).await, 1).await[0];

    let context = with(shell("grep secret data"), "data", on_loopback("https", port as u16, "/data"));
    assert_ended(&trusting.run(context.clone()).await, 0, &[]);
    assert_ended(&Rig::start(&[]).await.run(context).await, -1000, &["https://127.0.0.1", "certificate"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_ca_file_that_cannot_be_used_fails_only_https_fetches() {
    let rig = Rig::start(&[("heddle.nm.localization.ca-file", "authorities.pem")]).await;
    let (served, _) = file_server();
    let plain = served("/a file");
    let secure = on_loopback("https", plain.url.port.unwrap(), "/a file");
    let name = rig.path("authorities.pem").display().to_string();
    for cause in ["cannot read", "holds no PEM certificate"] {
        assert_ended(&rig.run(with(shell("true"), "data", plain.clone())).await, 0, &[]);
        assert_ended(&rig.run(with(shell("true"), "data", secure.clone())).await, -1000, &[cause, &name]);
        fs::write(&name, "no certificate").unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_file_that_a_container_changes_in_the_cache_is_fetched_again() {
    let rig = Rig::start(&[]).await;
    fs::write(rig.path("data"), "first").unwrap();
    let context =
        with(shell("cat data; chmod u+w data; printf other > data"), "data", local(&rig.path("data"), Plain));
    for _ in 0..2 {
        let id = rig.run(context.clone()).await.id;
        assert_eq!(rig.output(id), "first");
    }
}
