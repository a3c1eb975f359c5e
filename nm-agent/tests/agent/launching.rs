//! Starting and stopping containers, and the tokens that allow it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hadoop::rpc::{CallError, Client, ClientOptions, Identity};
use hadoop::token::{Credentials, MASTER_TOKEN_KIND, MasterTokens};
use model::calls::{SignalContainer, StopContainers};
use model::link::{MasterLaunch, Order};
use model::records::ExecutionType::Guaranteed;
use model::records::{
    ApplicationId, ContainerPhase, ExitStatus, Keyring, LaunchContext, NodeId, RefusalKind, Signal,
    SigningKey,
};

use crate::rig::{APPLICATION, Rig, assert_ended, eventually, exact, is_alive, shell};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn exit_codes_are_exact_and_failures_say_why() {
    for rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        let success = rig.run(shell("echo fine")).await;
        assert_eq!((success.exit.0, &*success.diagnostics), (0, ""));
        assert!(success.cost.is_some_and(|cost| cost.peak_memory_mb > 0));
        let failure = rig.run(shell(r"seq 9999; printf 'bad \033[2Jend' >&2; exit 22")).await;
        assert_ended(&failure, 22, &["exit code 22", "9998\n9999\n", "stderr:\nbad \u{fffd}[2Jend"]);
        assert!(failure.diagnostics.len() < 3000);
        assert_ended(&rig.run(shell("kill -SEGV $$")).await, 139, &["signal 11"]);
        assert_ended(&rig.run(exact(&["no-such-program"])).await, 127, &["`no-such-program`", "not found"]);
        assert_ended(&rig.run(exact(&["/etc/passwd"])).await, 126, &["Permission denied"]);
        assert_ended(&rig.run(exact(&[])).await, -1000, &["empty"]);
        assert_ended(&rig.run(exact(&["echo", "a\0b"])).await, 126, &["nul byte"]);
        let commands = vec!["no-such-program".to_owned()];
        assert_ended(
            &rig.run(LaunchContext { commands, ..LaunchContext::default() }).await,
            127,
            &["not found"],
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_exact_command_gets_its_arguments_and_variables_unchanged() {
    let rig = Rig::start(&[]).await;
    let odd = "a \"b\" 'c' $HOME {{PWD}} <LOG_DIR>\n`d`\\";
    let mut context =
        exact(&["sh", "-c", r#"printf '%s|' "$1" "$2" "$ODD" "$HEDDLE_CONF_DIR""#, "sh", odd, ""]);
    context.exact.as_mut().unwrap().environment.push(("ODD".to_owned(), odd.into()));
    let id = rig.run(context).await.id;
    assert_eq!(rig.output(id), format!("{odd}||{odd}|{}|", rig.path("local/public/conf").display()));
    let id = rig.run(shell("test -x $HEDDLE_EXECUTABLE_DIR/nm-agent && ls /proc/self/fd")).await.id;
    assert_eq!(rig.output(id), "0\n1\n2\n3\n", "a container inherits no descriptor of the agent's");
}

fn yarn_command(command: &str, variables: &[(&str, &str)]) -> LaunchContext {
    let environment =
        variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    LaunchContext { commands: vec![command.to_owned()], environment, ..LaunchContext::default() }
}

/// What `printenv` says of the names, which must be the same for a YARN command and an exact one.
async fn values_seen(rig: &Rig, names: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let by_shell = yarn_command(&format!("printenv {names}"), variables);
    let arguments: Vec<&str> = ["printenv"].into_iter().chain(names.split(' ')).collect();
    let direct = LaunchContext { environment: by_shell.environment.clone(), ..exact(&arguments) };
    let mut outputs = Vec::new();
    for context in [by_shell, direct] {
        let completion = rig.run(context).await;
        assert_ended(&completion, 0, &[]);
        outputs.push(rig.output(completion.id).replace(&completion.id.to_string(), "ID"));
    }
    assert_eq!(outputs[0], outputs[1]);
    outputs[0].lines().map(str::to_owned).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_admins_variables_are_expanded_as_hadoop_does() {
    let rig = Rig::start(&[
        (
            "yarn.nodemanager.admin-env",
            "PATH=/opt/x/bin:$PATH,L=$A/lib:$B,ADDED=admin,SAME=s,KEYED=list,stray",
        ),
        ("yarn.nodemanager.admin-env.KEYED", "a,b {{Z}} ${CONTAINER_ID} $CARGO_PKG_NAME"),
        ("yarn.nodemanager.admin-env.MALLOC_ARENA_MAX", "$MALLOC_ARENA_MAX"),
        ("yarn.nodemanager.admin-env.Z", "z"),
    ])
    .await;
    let given = [("A", "/a"), ("ADDED", "mine"), ("SAME", "s"), ("MALLOC_ARENA_MAX", "2")];
    let path = format!("/opt/x/bin:{}", std::env::var("PATH").unwrap());
    assert_eq!(
        values_seen(&rig, "PATH L ADDED SAME KEYED MALLOC_ARENA_MAX", &given).await,
        [&*path, "/a/lib:", "mine:admin", "s", "a,b z ID nm-agent", "2"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_nodes_own_variables_replace_the_applications() {
    const NAMES: &str = "CONTAINER_ID LOCAL_DIRS LOCAL_USER_DIRS LOG_DIRS USER NM_HOST HOME";
    let rig = Rig::start(&[("yarn.nodemanager.user-home-dir", "/home/shared")]).await;
    let given: Vec<_> = NAMES.split(' ').map(|name| (name, "mine")).collect();
    let path = |name: &str| rig.path(name).display().to_string();
    let local = path(&format!("local/apps/{APPLICATION}"));
    let logs = path(&format!("logs/{APPLICATION}/ID"));
    assert_eq!(
        values_seen(&rig, NAMES, &given).await,
        ["ID", &local, &path("local/users/ada"), &logs, "ada", "127.0.0.1", "/home/shared"]
    );
    assert_ended(&rig.run(shell("touch $LOCAL_USER_DIRS/file")).await, 0, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn add_opens_suits_the_java_that_the_container_runs() {
    const OPTIONS: &str = "--add-opens=java.base/java.lang=ALL-UNNAMED \
        --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";
    let rig = Rig::start(&[]).await;
    let install = |version: &str, has_release_file: bool| {
        let home = rig.path(version);
        fs::create_dir_all(home.join("bin")).unwrap();
        let program = format!(
            "#!/bin/sh\n[ \"$1\" != -version ] || exec echo 'openjdk version \"{version}\"' >&2\necho \"$@\""
        );
        fs::write(home.join("bin/java"), program).unwrap();
        fs::set_permissions(home.join("bin/java"), fs::Permissions::from_mode(0o755)).unwrap();
        if has_release_file {
            fs::write(home.join("release"), format!("IMPLEMENTOR=\"x\"\nJAVA_VERSION=\"{version}\"\n"))
                .unwrap();
        }
        home.display().to_string()
    };
    let [eight, eleven] = [install("1.8.0_402", false), install("11.0.2", true)];
    let [seventeen, wrapped] = [install("17.0.9", true), install("21", false)];
    let usual = "{{JAVA_HOME}}/bin/java <ADD_OPENS>";
    let path = format!("{seventeen}/bin:$PATH");
    for (command, variables, expected) in [
        (usual, vec![("JAVA_HOME", &*eight)], ""),
        (usual, vec![("JAVA_HOME", &*eleven)], ""),
        (usual, vec![("JAVA_HOME", &*seventeen)], OPTIONS),
        (usual, vec![("JAVA_HOME", &*wrapped)], OPTIONS),
        (&format!("{eight}/bin/java <ADD_OPENS>"), vec![("JAVA_HOME", &*seventeen)], ""),
        ("java <ADD_OPENS>", vec![("JAVA_HOME", &*eight), ("PATH", &*path)], OPTIONS),
        ("$JAVA_HOME/bin/java $A", vec![("JAVA_HOME", &*seventeen), ("A", "<ADD_OPENS>")], OPTIONS),
    ] {
        let completion = rig.run(yarn_command(command, &variables)).await;
        assert_ended(&completion, 0, &[]);
        assert_eq!(rig.output(completion.id).trim(), expected, "{command} {variables:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_master_is_launched_once_with_its_token_and_yarns_expansions() {
    let rig = Rig::start(&[]).await;
    let copy = rig.path("tokens");
    let commands = vec![
        format!("cp $HADOOP_TOKEN_FILE_LOCATION {} && test -d tmp &&", copy.display()),
        "echo {{CONTAINER_ID}} $SEARCH $USER $MAX_APP_ATTEMPTS $NM_HOST:$NM_PORT 1>><LOG_DIR>/stdout"
            .to_owned(),
    ];
    let environment =
        [("SEARCH", "{{Z}}<CPS>lib"), ("Z", "z")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    let launch = LaunchContext { commands, environment: environment.into(), ..LaunchContext::default() };
    let claim = rig.grant(256, Guaranteed);
    let token = rig.keys.master_token(APPLICATION.attempt(1));
    let id = claim.container.id;
    let order = Order::StartMaster(Box::new(MasterLaunch {
        claim,
        launch,
        token: token.clone(),
        submitted: 5,
        max_attempts: 2,
    }));
    rig.leader().order(order.clone());
    rig.leader().order(order.clone());
    assert_ended(&rig.completion(id).await, 0, &[]);
    rig.leader().order(order);
    rig.run(shell("true")).await;
    assert_eq!(rig.output(id), format!("{id} z:lib ada 2 {}\n", rig.hello().id));
    assert_eq!(Credentials::parse(&fs::read(copy).unwrap()).unwrap().find(MASTER_TOKEN_KIND), Some(&token));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_process_outlives_its_container() {
    const FAMILY: &str = "trap '' TERM; sleep 600 & echo $!; (setsid env -i sleep 600 & echo $!); echo $$";
    for rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        let stopped = rig.launch(shell(&format!("{FAMILY}; wait"))).await;
        let pids = rig.numbers(stopped, 3).await;
        rig.status_when(stopped, |status| status.phase == ContainerPhase::Running).await;
        rig.stop(stopped).await;
        assert_ended(&rig.completion(stopped).await, -105, &["ApplicationMaster"]);
        assert_eq!(rig.status(stopped).await.unwrap().exit, ExitStatus::KILLED_BY_MASTER);

        let finished = rig.run(shell(&format!("mkdir -p a/b; chmod 0 a/b a; {FAMILY}"))).await;
        assert_ended(&finished, 0, &[]);
        assert!(!pids.into_iter().chain(rig.numbers(finished.id, 3).await).any(is_alive));
        let application = rig.path(&format!("local/apps/{APPLICATION}"));
        eventually("the work folders to go", || fs::read_dir(&application).unwrap().count() == 0).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_short_container_leaves_nothing_to_the_next() {
    const LOOK: &str = "pwd | grep -c $CONTAINER_ID; ls -A . tmp; stat -c '%a %s' container_tokens; stat -c %a . tmp; \
        grep SigIgn /proc/self/status | tail -c 8";
    for rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        for deed in [
            "true",
            "touch left",
            "touch tmp/left",
            "echo >>container_tokens",
            "rm container_tokens",
            "chmod 644 container_tokens",
            "rmdir tmp; ln -s / tmp",
            "chmod 777 .",
        ] {
            assert_ended(&rig.run(shell(deed)).await, 0, &[]);
            let next = rig.run(shell(LOOK)).await.id;
            assert_eq!(
                rig.output(next),
                "1\n.:\ncontainer_tokens\ntmp\n\ntmp:\n600 7\n700\n700\n0000000\n",
                "{deed}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_command_with_nothing_to_expand_sees_what_the_script_would_give_it() {
    let rig = Rig::start(&[]).await;
    for command in ["printenv A JVM_PID >>'<LOG_DIR>'/stdout", "printenv A JVM_PID $NOTHING"] {
        let environment = [("A".to_owned(), "a <CPS> 'b'".to_owned())].into();
        let context =
            LaunchContext { commands: vec![command.to_owned()], environment, ..LaunchContext::default() };
        let output = rig.output(rig.run(context).await.id);
        assert!(
            output.strip_prefix("a : 'b'\n").is_some_and(|pid| pid.trim().parse::<u32>().is_ok()),
            "{output}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn signals_reach_the_container_and_a_stop_asks_first() {
    let rig = Rig::start(&[("yarn.nodemanager.sleep-delay-before-sigkill.ms", "60000")]).await;
    let script =
        "trap 'echo quit' QUIT; trap 'echo term; exit 7' TERM; echo $$; while :; do sleep 0.02; done";
    let [asked, killed, stopped] =
        [rig.launch(shell(script)).await, rig.launch(shell(script)).await, rig.launch(shell(script)).await];
    for id in [asked, killed, stopped] {
        rig.numbers(id, 1).await;
    }
    rig.master().call(&SignalContainer { id: asked, signal: Signal::ThreadDump }).await.unwrap();
    eventually("the handler", || rig.output(asked).ends_with("quit\n")).await;
    rig.leader().order(Order::Signal { id: asked, signal: Signal::Terminate });
    rig.leader().order(Order::Signal { id: killed, signal: Signal::Kill });
    rig.leader().order(Order::Kill {
        id: stopped,
        exit: ExitStatus::PREEMPTED,
        diagnostics: "preempted".into(),
    });
    assert_ended(&rig.completion(asked).await, 7, &[]);
    assert_ended(&rig.completion(killed).await, 137, &[]);
    assert_ended(&rig.completion(stopped).await, -102, &["preempted"]);
    assert!(rig.output(stopped).ends_with("term\n"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_bad_container_token_starts_and_changes_nothing() {
    let rig = Rig::start(&[]).await;
    let mut running = rig.grant(256, Guaranteed);
    let id = rig.launch_as(&running, shell("sleep 600")).await;
    rig.update(&mut running, |container| container.size.memory_mb = 512).await;
    let stale = rig.update_with(rig.keys.container_token(&running)).await.unwrap_err();
    assert!(stale.message.contains("version 1"), "{stale}");
    running.container.version = 2;
    running.container.size.memory_mb = 1024;

    for good in [rig.grant(256, Guaranteed), running] {
        let mut expired = good.clone();
        let mut elsewhere = good.clone();
        let mut foreign = good.clone();
        expired.expires = good.issued - 1;
        elsewhere.container.node = NodeId::new("127.0.0.1", 1);
        foreign.container.id.attempt.application = ApplicationId::new(1, 2);
        for (token, phrase) in [
            (Keyring::new(SigningKey::generate(1)).container_token(&good), "signature"),
            (rig.keys.container_token(&expired), "expired"),
            (rig.keys.container_token(&elsewhere), "was granted on"),
            (rig.keys.container_token(&foreign), "belongs to another"),
        ] {
            let is_update = good.container.id == id;
            let result = if is_update {
                rig.update_with(token).await
            } else {
                rig.start_with(token, shell("true")).await
            };
            assert!(result.as_ref().is_err_and(|refusal| refusal.message.contains(phrase)), "{result:?}");
        }
    }
    let mut shuffle = shell("true");
    shuffle.service_data.insert("shuffle".to_owned(), Vec::new());
    let refusal =
        rig.start_with(rig.keys.container_token(&rig.grant(256, Guaranteed)), shuffle).await.unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::InvalidAuxService);
    assert_eq!(rig.status(id).await.unwrap().size.memory_mb, 512);
    let last = rig.run(shell("true")).await.id;
    assert_eq!(rig.leader().heard().held.keys().copied().collect::<Vec<_>>(), [id, last]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn only_the_applications_own_master_is_served() {
    let rig = Rig::start(&[]).await;
    let id = rig.launch(shell("sleep 600")).await;
    let node = rig.hello().id;
    let attempt = APPLICATION.attempt(1);
    let stop = StopContainers { ids: vec![id] };
    for client in [
        Client::new(vec![node.to_string()], Identity::User("ada".to_owned()), ClientOptions::default()),
        rig.client(Keyring::new(SigningKey::generate(1)).node_token(attempt, &node, "ada")),
        rig.client(rig.keys.node_token(attempt, &NodeId::new("127.0.0.1", 1), "ada")),
        rig.client(rig.keys.master_token(attempt)),
    ] {
        assert!(matches!(client.call(&stop).await, Err(CallError::Refused(_))));
    }
    let neighbour = rig.client(rig.keys.node_token(ApplicationId::new(1, 2).attempt(1), &node, "ada"));
    assert_eq!(neighbour.call(&stop).await.unwrap().failed.len(), 1);
    rig.status_when(id, |status| status.phase == ContainerPhase::Running).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn output_behind_a_quiet_filter_arrives_or_the_user_is_told() {
    let rig = Rig::start(&[]).await;
    let stderr = |id| fs::read_to_string(rig.path(&format!("logs/{APPLICATION}/{id}/stderr"))).unwrap();
    let stuck = rig.launch(shell("exec > >(sleep 600; cat); echo result")).await;
    let slow = rig.run(shell("exec > >(sleep 2; cat); echo result")).await.id;
    assert_eq!((&*rig.output(slow), &*stderr(slow)), ("result\n", ""));
    let detached = rig.run(shell("sleep 600 > /dev/null 2>&1 &")).await.id;
    assert_eq!(stderr(detached), "");
    assert_ended(&rig.completion(stuck).await, 0, &[]);
    assert!(
        stderr(stuck).contains("still had its output open. That process was killed"),
        "{}",
        stderr(stuck)
    );
}
