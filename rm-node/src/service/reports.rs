//! Reports, from one version of the state and of the live status.

use std::collections::BTreeSet;
use std::sync::Arc;

use hadoop::token::MasterTokens;
use model::records::{
    ApplicationId, ApplicationReport, AttemptId, AttemptReport, AttemptState, Attributes, ContainerReport,
    DEFAULT_RACK, FinalStatus, Lifetime, LogAggregationReport, NodeAddress, NodeId, NodeReport, NodeState,
    Resources, Timestamp, Token, UsageReport, Utilization, wall_clock,
};
use model::wait::MAX_LISTED;
use rm_core::records::{AcceptedSubmission, ApplicationRecord, AttemptRecord, HostLists, NodeRecord};
use rm_core::state::ClusterState;
use scheduler::LiveContainer;

use super::access::Rights;
use crate::epoch::{Leader, LiveStatus};
use crate::settings::Settings;

const ABSENT: &str = "N/A";

pub(super) struct Reporter {
    state: Arc<ClusterState>,
    status: LiveStatus,
    settings: Arc<Settings>,
    now: Timestamp,
}

impl Reporter {
    pub(super) fn new(state: &Arc<ClusterState>, leader: &Leader) -> Self {
        Self {
            state: state.clone(),
            status: leader.live_status(),
            settings: leader.settings.clone(),
            now: wall_clock(),
        }
    }

    pub(super) fn application(&self, record: &ApplicationRecord, rights: &Rights) -> ApplicationReport {
        let mut report = reduced_report(record, self.now);
        report.log_aggregation = self.log_aggregation(record);
        if !rights.may_view(record) {
            report.log_aggregation.diagnostics.clear();
            return report;
        }
        let id = report.id;
        let attempt = record.attempt.and_then(|id| Some((id, self.state.attempts.get(&id)?)));
        report.diagnostics = record.diagnostics.to_string();
        report.tracking_url = self.page(id);
        if let Some((attempt_id, attempt)) = attempt {
            let current = self.attempt(attempt_id, attempt);
            report.attempt = attempt_id;
            report.host = current.host;
            report.rpc_port = current.rpc_port;
            report.tracking_url = current.tracking_url;
            report.original_tracking_url = current.original_tracking_url;
            report.progress = if report.state.has_ended() { 1.0 } else { attempt.progress };
            if report.diagnostics.is_empty() {
                report.diagnostics = current.diagnostics;
            }
            if attempt.state == AttemptState::Running {
                let key = self.settings.client_to_master_key(attempt_id);
                report.client_token = key.map(|key| key.token_for(&rights.user.name));
            }
            if report.unmanaged && rights.owns(record) {
                report.master_token = self.unmanaged_token(attempt_id, attempt);
            }
        }
        if let Some(waits) = self.status.waits.get(&id).filter(|_| !report.state.has_ended()) {
            // Before an application ends, its own diagnostics can only be the refusal of an auxiliary service.
            let refusal = (!record.diagnostics.is_empty()).then(|| record.diagnostics.to_string());
            let lines = refusal.into_iter().chain(waits.iter().map(|wait| format!("Waiting: {wait}")));
            report.diagnostics = lines.collect::<Vec<_>>().join("\n");
        }
        if record.is_waiting_to_start() {
            let unmet = self.state.unmet_conditions(record, self.now);
            let lines = unmet.iter().take(MAX_LISTED).map(|(_, text)| format!("Waiting: {text}"));
            report.diagnostics = lines.collect::<Vec<_>>().join("\n");
        }
        if report.final_status != FinalStatus::Succeeded && !record.token_warnings.is_empty() {
            report.diagnostics =
                format!("{}\n{}", report.diagnostics, record.token_warnings).trim_start().to_owned();
        }
        let live_usage = || self.status.usage.of(id, &self.state.scheduler, self.now);
        if let Some(usage) = record.final_usage.as_deref().cloned().or_else(live_usage) {
            report.usage = usage;
        }
        report
    }

    /// The report with the application's nodes. Lists leave the nodes out, because their size would be the number of
    /// applications times the number of nodes.
    pub(super) fn one_application(&self, record: &ApplicationRecord, rights: &Rights) -> ApplicationReport {
        let numbers = record.nodes.iter().take(if rights.may_view(record) { usize::MAX } else { 0 });
        let address =
            |id: &NodeId| NodeAddress { id: id.clone(), web: self.state.web_address(id).to_string() };
        let nodes = numbers.filter_map(|number| self.state.node_ids.get(&number)).map(address).collect();
        let mut report = ApplicationReport { nodes, ..self.application(record, rights) };
        if rights.may_view(record) {
            let forgotten = record.nodes.iter().filter(|number| !self.state.node_ids.contains_key(number));
            report.log_aggregation.forgotten_nodes = forgotten.count() as u32;
        }
        report
    }

    fn log_aggregation(&self, record: &ApplicationRecord) -> LogAggregationReport {
        let submission = &record.accepted.submission;
        if submission.log_aggregation.is_none() {
            return LogAggregationReport::default();
        }
        let uploads =
            self.state.application_registry.log_uploads.get(&submission.id).cloned().unwrap_or_default();
        let ended = record.finished.filter(|_| record.phase.has_ended());
        let timeout_ms = self.settings.policy.log_aggregation_timeout.as_millis();
        let is_overdue =
            ended.is_some_and(|ended| u128::try_from(self.now - ended).is_ok_and(|age| age > timeout_ms));
        LogAggregationReport {
            status: uploads.status(&record.nodes, ended.is_some(), is_overdue),
            diagnostics: uploads.diagnostics.to_string(),
            forgotten_nodes: 0,
        }
    }

    fn unmanaged_token(&self, id: AttemptId, attempt: &AttemptRecord) -> Option<Token> {
        let identity = self.state.identity.as_ref()?;
        matches!(attempt.state, AttemptState::Launched | AttemptState::Running)
            .then(|| identity.master_keys.master_token(id))
    }

    /// The RM's own page for an application.
    fn page(&self, id: ApplicationId) -> String {
        format!("{}://{}/cluster/app/{id}", self.settings.scheme, self.settings.own.web)
    }

    fn proxy(&self, id: ApplicationId) -> String {
        format!("{}://{}/proxy/{id}/", self.settings.scheme, self.settings.own.web)
    }

    pub(super) fn attempt(&self, id: AttemptId, record: &AttemptRecord) -> AttemptReport {
        let is_cut_short = matches!(record.state, AttemptState::Failed | AttemptState::Killed);
        let registration = record.registration.as_ref().filter(|_| !is_cut_short);
        let (tracking_url, original_tracking_url) = match &*record.tracking_url {
            _ if is_cut_short => (self.page(id.application), self.page(id.application)),
            "" => (self.page(id.application), ABSENT.to_owned()),
            url if proxied_url(record).is_some() => (self.proxy(id.application), url.to_owned()),
            // The AM has gone, and has named no page that outlives it.
            url if record.outcome.is_some()
                && registration.is_some_and(|call| call.tracking_url.trim() == url) =>
            {
                (self.page(id.application), url.to_owned())
            }
            url if url.contains("://") => (url.to_owned(), url.to_owned()),
            url => (format!("http://{url}"), url.to_owned()),
        };
        AttemptReport {
            id,
            state: record.state,
            host: registration.map_or(ABSENT, |call| &call.host).to_owned(),
            rpc_port: registration.map_or(-1, |call| call.rpc_port),
            tracking_url,
            original_tracking_url,
            diagnostics: record.diagnostics.to_string(),
            master_container: record.master.as_ref().map(|container| container.id),
            started: record.started,
            finished: record.finished.unwrap_or(0),
        }
    }

    pub(super) fn container(&self, live: LiveContainer, application: &ApplicationRecord) -> ContainerReport {
        let id = live.container.id;
        let node = &live.container.node;
        let node_web = self.state.web_address(node).to_string();
        let heartbeat = self.status.heartbeats.get(node);
        let measured = heartbeat.and_then(|heartbeat| heartbeat.utilization.iter().find(|(of, _)| *of == id));
        let user = &application.accepted.admission.user;
        ContainerReport {
            log_url: rest::logs_link(self.settings.scheme, &node_web, id, user),
            utilization: measured.map(|(_, utilization)| *utilization),
            created: live.granted,
            container: live.container,
            node_web,
        }
    }

    pub(super) fn node(&self, id: &NodeId, record: &NodeRecord) -> NodeReport {
        let (used, containers) = self.state.scheduler.node_use(id);
        let heartbeat = self.status.heartbeats.get(id);
        let mut utilization = Utilization::default();
        for (_, container) in heartbeat.iter().flat_map(|heartbeat| &heartbeat.utilization) {
            utilization.memory_mb = utilization.memory_mb.saturating_add(container.memory_mb);
            utilization.cores += container.cores;
        }
        let capacity =
            self.state.scheduler.limits().resource_types.admit(&record.capacity()).unwrap_or_default();
        let mut attributes = record.profile.attributes.clone();
        attributes.extend(
            self.state.node_registry.attributes.get(&*id.host).into_iter().flat_map(|set| (**set).clone()),
        );
        let label = self.state.scheduler.label_of(id).filter(|label| !label.is_empty());
        NodeReport {
            id: id.clone(),
            state: record.state,
            web: record.profile.web.to_string(),
            rack: record.profile.rack.clone(),
            // A draining node takes no new containers, so it reports no free capacity.
            capacity: if record.drain.is_some() { used.clone() } else { capacity },
            used,
            containers,
            labels: label.iter().map(|label| label.to_string()).collect(),
            health_report: record.health.report().to_owned(),
            last_heard: heartbeat.map_or(record.changed, |heartbeat| heartbeat.heard),
            utilization,
            decommissioning_timeout_seconds: record.drain.map(|drain| drain.timeout_seconds),
            change: None,
            attributes,
            pid: record.profile.pid,
            enforcement: record.profile.enforcement.clone(),
        }
    }
}

/// The tracking URL, if the proxy is to show it. The proxy shows no unmanaged AM, because that runs on no host that
/// the RM knows. It shows no HTTPS page, because no authority that the RM knows vouches for an AM's certificate.
pub(super) fn proxied_url(attempt: &AttemptRecord) -> Option<String> {
    let url = &*attempt.tracking_url;
    if attempt.state != AttemptState::Running || attempt.master.is_none() || ["", "N/A"].contains(&url) {
        return None;
    }
    match url.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("http").then(|| url.to_owned()),
        None => Some(format!("http://{url}")),
    }
}

/// The names in the exclude list that match no known node.
pub(super) fn absent_hosts(state: &ClusterState) -> impl Iterator<Item = &str> {
    let excluded = &state.node_registry.hosts.value.excluded;
    let nodes = state.nodes.iter().take(if excluded.is_empty() { 0 } else { usize::MAX });
    let known: BTreeSet<_> = nodes.flat_map(|(id, node)| HostLists::names(id, node.address)).collect();
    excluded.keys().filter(move |name| !known.contains(*name)).map(String::as_str)
}

/// As in Hadoop, an excluded host is listed though it never registered.
pub(super) fn absent_host(name: &str) -> NodeReport {
    let is_node = name.matches(':').count() == 1;
    NodeReport {
        id: name.parse().ok().filter(|_| is_node).unwrap_or_else(|| NodeId::new(name, 0)),
        state: NodeState::Decommissioned,
        web: String::new(),
        rack: DEFAULT_RACK.to_owned(),
        capacity: Resources::ZERO,
        used: Resources::ZERO,
        containers: 0,
        labels: BTreeSet::new(),
        attributes: Attributes::new(),
        health_report: String::new(),
        last_heard: 0,
        utilization: Utilization::default(),
        decommissioning_timeout_seconds: None,
        change: None,
        pid: 0,
        enforcement: String::new(),
    }
}

/// What anybody may see of an application.
fn reduced_report(record: &ApplicationRecord, now: Timestamp) -> ApplicationReport {
    let AcceptedSubmission { submission, admission, .. } = &*record.accepted;
    let state = record.phase.visible();
    let remaining = |deadline: Timestamp| {
        if state.has_ended() { 0 } else { deadline.saturating_sub(now).max(0) / 1000 }
    };
    ApplicationReport {
        id: submission.id,
        name: submission.name.clone(),
        kind: submission.kind.clone(),
        user: admission.user.to_string(),
        queue: record.queue.clone(),
        priority: record.priority,
        tags: submission.tags.clone(),
        state,
        final_status: record.final_status(),
        diagnostics: ABSENT.to_owned(),
        progress: 0.0,
        attempt: submission.id.attempt(-1),
        host: ABSENT.to_owned(),
        rpc_port: -1,
        tracking_url: ABSENT.to_owned(),
        original_tracking_url: ABSENT.to_owned(),
        started: record.accepted.submitted,
        launched: record.launched.unwrap_or(0),
        finished: record.finished.unwrap_or(0),
        usage: UsageReport::placeholder(),
        unmanaged: submission.unmanaged,
        master_token: None,
        client_token: None,
        label: label_text(admission.label.as_deref()),
        master_label: (!submission.unmanaged).then(|| label_text(admission.master_label.as_deref())),
        lifetime: record.deadline.map(|expires| Lifetime { expires, remaining_seconds: remaining(expires) }),
        nodes: Vec::new(),
        log_aggregation: LogAggregationReport::default(),
    }
}

fn label_text(expression: Option<&str>) -> String {
    match expression.map(str::trim) {
        None => "<Not set>",
        Some("") => "<DEFAULT_PARTITION>",
        Some(label) => label,
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use config::{Configuration, YARN_SITE};
    use model::records::ApplicationState;
    use scheduler::{Scheduler, User};

    use super::*;
    use crate::testing::{APPLICATION, at, policy, queues, submission, user};

    fn reporter() -> Reporter {
        let folder = tempfile::tempdir().unwrap();
        let mut site = Configuration::default();
        site.set("heddle.rm.data-dir", "data");
        site.set("yarn.resourcemanager.hostname", "127.0.0.1");
        std::fs::write(folder.path().join(YARN_SITE), site.to_xml()).unwrap();
        let settings = Arc::new(Settings::load(folder.path(), None).unwrap());
        Reporter { state: Arc::default(), status: LiveStatus::default(), settings, now: at(0).wall }
    }

    /// An application in the state NEW, which the user `viewer` may view.
    fn new_application() -> ApplicationRecord {
        let mut scheduler = Scheduler::rebuild(Default::default(), policy(&[]).timers(), at(0));
        scheduler.configure(queues()).unwrap();
        let mut submission = submission(APPLICATION);
        submission.master_launch.acls.view = Some("viewer".to_owned());
        let admission = scheduler.check_submission(&submission, &user()).unwrap();
        let accepted = AcceptedSubmission { submission, admission, submitted: at(0).wall, max_attempts: 1 };
        ApplicationRecord::new(Arc::new(accepted))
    }

    fn rights_of(name: &str) -> Rights {
        let user = User { name: name.into(), groups: Vec::new() };
        Rights { user, has_all: false, administered_queues: BTreeSet::new() }
    }

    #[test]
    fn lc_14_report_before_any_attempt() {
        let reporter = reporter();
        let record = new_application();
        let report = reporter.application(&record, &rights_of("viewer"));
        assert_eq!((report.usage, report.attempt.number), (UsageReport::placeholder(), -1));
        assert_eq!((report.id, &*report.user, &*report.name), (APPLICATION, "owner", "N/A"));
        assert_eq!((report.state, &*report.queue), (ApplicationState::New, "root.default"));
        assert_eq!((report.started, report.finished, report.progress), (at(0).wall, 0, 0.0));
        // These two show that the viewer got the full report, and not the one for callers without access.
        assert_eq!((&*report.diagnostics, report.tracking_url), ("", reporter.page(APPLICATION)));

        let hidden = reporter.application(&record, &rights_of("stranger"));
        assert_eq!((&*hidden.diagnostics, &*hidden.tracking_url), (ABSENT, ABSENT));
    }
}
