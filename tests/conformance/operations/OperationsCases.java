package conformance;

import static conformance.Check.*;
import static conformance.Cluster.*;
import static org.apache.hadoop.yarn.api.records.YarnApplicationState.*;

import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol;
import org.apache.hadoop.ha.HAServiceProtocol.*;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.*;
import org.apache.hadoop.yarn.conf.*;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocol;
import org.apache.hadoop.yarn.server.api.protocolrecords.RefreshQueuesRequest;

/** ACLs, preemption, a queue refresh and a failover. They need the fixture beside this file. */
@Group("operations")
class OperationsCases extends Scenario {
  @Case
  void queueAclsDecideWhoSubmitsAndAdministers() throws Exception {
    refused("a stranger's submit", Exception.class, "does not have permission to submit",
        () -> submitAs("stranger", unmanaged("finance")));
    ApplicationId id = submitAs("analyst", unmanaged("finance"));
    equal("the group's rights", Set.of(QueueACL.SUBMIT_APPLICATIONS), rights("analyst", "finance"));
    equal("a stranger's rights", Set.of(), rights("stranger", "finance"));

    refused("a stranger's kill", Exception.class, "cannot perform operation MODIFY_APP",
        () -> clientOf("stranger").killApplication(id));
    clientOf("treasurer").killApplication(id);
    contains("diagnostics", "killed by user treasurer", awaitState(id, KILLED).getDiagnostics());

    refused("a stranger's refresh", Exception.class, "doesn't have permission", () -> refreshQueuesAs("stranger"));
    refreshQueuesAs("operator");
  }

  @Case({"CS-6", "CS-17"})
  void applicationAclsDecideWhoViewsAndModifies() throws Exception {
    var app = unmanaged("default");
    app.getAMContainerSpec().setApplicationACLs(
        Map.of(ApplicationAccessType.VIEW_APP, "viewer", ApplicationAccessType.MODIFY_APP, "analyst"));
    ApplicationId id = startAm("owner", app).app;

    equal("host for a viewer", "am-host", clientOf("viewer").getApplicationReport(id).getHost());
    equal("host for a stranger", "N/A", clientOf("stranger").getApplicationReport(id).getHost());
    refused("attempts for a stranger", Exception.class, "does not have privilege",
        () -> clientOf("stranger").getApplicationAttempts(id));
    refused("a viewer's change", Exception.class, "cannot perform operation MODIFY_APP",
        () -> clientOf("viewer").updateApplicationPriority(id, Priority.newInstance(1)));

    refused("the owner's move to finance", Exception.class, "",
        () -> clientOf("owner").moveApplicationAcrossQueues(id, "finance"));
    clientOf("analyst").moveApplicationAcrossQueues(id, "finance");
    equal("queue", "finance", leaf(report(id).getQueue()));
  }

  @Case
  void preemptionWarnsAndThenRestoresAGuarantee() throws Exception {
    Am borrower = startAm("default");
    List<Container> held = borrower.get(12, 2048);
    for (Container container : held) {
      borrower.run(container, sleep());
    }
    Am claimant = startAm("finance");
    claimant.ask(3, claimant.request(2048));
    equal("containers on a full cluster", 0, claimant.grantedCount());

    Set<ContainerId> warned = new HashSet<>();
    becomes("preempted containers", 3, () -> {
      PreemptionMessage message = borrower.heartbeat().lastReply.getPreemptionMessage();
      if (message != null && message.getContract() != null) {
        warned.addAll(setOf(message.getContract().getContainers(), PreemptionContainer::getId));
      }
      return borrower.completed.size();
    });
    equal("exit statuses", Set.of(ContainerExitStatus.PREEMPTED), setOf(borrower.completed, ContainerStatus::getExitStatus));
    holds("the warning", "every victim", warned.containsAll(setOf(borrower.completed, ContainerStatus::getContainerId)), warned);
    claimant.take(3);
    settles("processes left", 9, this::sleepers);
  }

  @Case
  void refreshRaisesALimitUnderARunningApplication() throws Exception {
    Am am = startAm("capped");
    am.ask(8, am.request(2048));
    settles("containers in 25%", 3, am::grantedCount);

    Path file = Path.of(conf.getResource("capacity-scheduler.xml").toURI());
    byte[] original = Files.readAllBytes(file);
    defer(() -> {
      Files.write(file, original);
      refreshQueuesAs(me);
    });
    setQueueKey(file, "root.capped.maximum-capacity", "50");
    refreshQueuesAs(me);
    settles("containers in 50%", 6, am::grantedCount);

    setQueueKey(file, "root.capped.capacity", "40");
    refused("shares that add up to 115%", YarnException.class, "", () -> refreshQueuesAs(me));
    equal("capacity after the refusal", 0.25, yarn.getQueueInfo("capped").getCapacity());
    equal("completions", List.of(), am.heartbeat().completed);
  }

  @Case("FF-8")
  void failoverInMidRunLosesNothing() throws Exception {
    Am am = startAm("default");
    Path gate = scratch().resolve("gate");
    Container running = am.run(am.get(1024), script("until [ -e " + gate + " ]; do sleep 0.1; done"));
    Container unstarted = am.get(1024);
    am.ask(3, am.request(NODE_MB));
    await("whole nodes granted", "some", am::grantedCount, got -> got > 0);

    String first = activeManagers().get(0);
    manager(first).transitionToStandby(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER_FORCED));
    await("active managers", "one other", OperationsCases::activeManagers,
        active -> active.size() == 1 && !active.contains(first));

    equal("completions", List.of(), am.heartbeat().completed);
    am.launch(unstarted, "true");
    Files.createFile(gate);
    equal("exit of the one that ran through it", 0, am.completion(running).getExitStatus());
    equal("exit of the one granted before it", 0, am.completion(unstarted).getExitStatus());
    am.take(3); // the ask that was waiting
    am.finish(FinalApplicationStatus.SUCCEEDED, "");
    ApplicationReport report = awaitState(am.app, FINISHED);
    equal("attempt", 1, report.getCurrentApplicationAttemptId().getAttemptId());
    awaitState(submit(unmanaged("default")), ACCEPTED);
  }

  private static Set<QueueACL> rights(String user, String queue) throws Exception {
    Set<QueueACL> rights = new HashSet<>();
    clientOf(user).getQueueAclsInfo().stream()
        .filter(entry -> leaf(entry.getQueueName()).equals(queue))
        .forEach(entry -> rights.addAll(entry.getUserAcls()));
    return rights;
  }

  private static void refreshQueuesAs(String user) throws Exception {
    as(UserGroupInformation.createRemoteUser(user),
        () -> ClientRMProxy.createRMProxy(conf, ResourceManagerAdministrationProtocol.class))
        .refreshQueues(RefreshQueuesRequest.newInstance());
  }

  private static void setQueueKey(Path file, String key, String value) throws Exception {
    var queues = new Configuration(false);
    queues.addResource(file.toUri().toURL());
    queues.set("yarn.scheduler.capacity." + key, value);
    try (var out = Files.newOutputStream(file)) {
      queues.writeXml(out);
    }
  }

  private static HAServiceProtocol manager(String id) throws Exception {
    var own = new YarnConfiguration(conf);
    own.set(YarnConfiguration.RM_HA_ID, id);
    return new RMHAServiceTarget(own).getProxy(own, (int) PATIENCE_MS);
  }

  private static List<String> activeManagers() throws Exception {
    List<String> active = new ArrayList<>();
    for (String id : HAUtil.getRMHAIds(conf)) {
      if (manager(id).getServiceStatus().getState() == HAServiceState.ACTIVE) {
        active.add(id);
      }
    }
    return active;
  }
}
