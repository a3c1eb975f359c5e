//! The table of Hadoop methods: for each call, the message that carries it and the one that carries its reply.

use bytes::Bytes;
use model::calls::*;

use super::admin::{NodeSizesProto, RefreshNodesProto, ServiceStatusProto, TransitionProto};
use super::application::{ApplicationReportProto, AttemptReportProto};
use super::attributes::{HostAttributesProto, KeyHostsProto, KeyProto, KeyTypeProto, MapAttributesProto};
use super::client::{
    ApplicationCallProto, ExpiryProto, GetApplicationsProto, KillProto, MoveProto, NewApplicationProto,
    SignalProto, UpdateLifetimeProto, UpdatePriorityProto,
};
use super::container::{ContainerReportProto, StatusProto};
use super::ids::{
    ApplicationIdProto, AttemptIdProto, ContainerIdProto, NodeIdProto, ReservationIdProto, TokenProto,
};
use super::labels::{LabelNodesProto, LabelsProto, NodeLabelsProto, ReplaceLabelsProto};
use super::master::{AllocateProto, AllocationProto, FinishProto, RegisterProto, RegistrationProto};
use super::node::{NodeCountsProto, NodeReportProto, NodeStatesProto};
use super::node_calls::{
    LocalizationProto, LocalizeProto, OutcomesProto, ReinitializeProto, StartProto, StartedProto,
};
use super::queue::{GetQueueInfoProto, QueueInfoProto, QueueRightsProto};
use super::reservation::{
    ListReservationsProto, ReservationProto, SubmitReservationProto, UpdateReservationProto,
};
use super::resources::{ProfilesProto, ResourceTypeProto, ResourcesProto};
use super::shapes::{Flag, Many, Maybe, Number, One, Text, Texts, Time};
use super::submission::SubmissionProto;
use super::tokens::{CreateTokenProto, IssuedTokenProto};
use super::{Decoded, Method, Protocol, decode, encode};

/// A line reads `Call: request message => reply message`. The request message carries the whole call, or with
/// `Call { field }` its only field, or with `Call {}` nothing.
macro_rules! methods {
    ($($protocol:ident { $($call:ident $({ $($field:ident)? })?: $request:ty => $reply:ty $(, also on $other:ident)?;)+ })+) => {
        /// Every method that has a wire form, under each protocol that has it.
        pub const METHODS: &[(Protocol, &str)] =
            &[$($((Protocol::$protocol, $call::NAME), $((Protocol::$other, $call::NAME),)?)+)+];

        $($(impl Method for $call {
            const PROTOCOL: Protocol = Protocol::$protocol;
            $(const ALSO_ON: Option<Protocol> = Some(Protocol::$other);)?

            fn encode_request(&self) -> Vec<u8> {
                encode::<$request, _>(methods!(@arguments self $({ $($field)? })?))
            }

            fn decode_request(bytes: Bytes) -> Decoded<Self> {
                methods!(@call (decode::<$request, _>(bytes)) $({ $($field)? })?)
            }

            fn encode_reply(reply: &Self::Reply) -> Vec<u8> {
                encode::<$reply, _>(reply)
            }

            fn decode_reply(bytes: Bytes) -> Decoded<Self::Reply> {
                decode::<$reply, _>(bytes)
            }
        })+)+
    };
    (@arguments $call:ident) => { $call };
    (@arguments $call:ident {}) => { &() };
    (@arguments $call:ident { $field:ident }) => { &$call.$field };
    (@call ($decoded:expr)) => { $decoded };
    (@call ($decoded:expr) {}) => { $decoded.map(|()| Self {}) };
    (@call ($decoded:expr) { $field:ident }) => { $decoded.map(|$field| Self { $field }) };
}

methods! {
    Client {
        GetNewApplication {}: () => NewApplicationProto;
        SubmitApplication { submission }: One<SubmissionProto> => ();
        GetApplicationReport { id }: ApplicationCallProto => One<ApplicationReportProto>;
        GetApplications: GetApplicationsProto => Many<ApplicationReportProto>;
        KillApplication: KillProto => Flag;
        FailAttempt { id }: One<AttemptIdProto> => ();
        MoveApplication: MoveProto => ();
        UpdatePriority: UpdatePriorityProto => One<Number>;
        UpdateLifetime: UpdateLifetimeProto => Many<ExpiryProto>;
        GetAttempts { id }: ApplicationCallProto => Many<AttemptReportProto>;
        GetAttemptReport { id }: One<AttemptIdProto> => One<AttemptReportProto>;
        GetContainers { attempt }: One<AttemptIdProto> => Many<ContainerReportProto>;
        GetContainerReport { id }: One<ContainerIdProto> => One<ContainerReportProto>;
        SignalContainer: SignalProto => (), also on Container;
        GetNodes { states }: NodeStatesProto => Many<NodeReportProto>;
        GetClusterMetrics {}: () => One<NodeCountsProto>;
        GetQueueInfo: GetQueueInfoProto => Maybe<QueueInfoProto>;
        GetQueueRights {}: () => Many<QueueRightsProto>;
        GetLabels {}: () => LabelsProto;
        GetNodeToLabels {}: () => Many<NodeLabelsProto>;
        GetLabelsToNodes { labels }: Texts => Many<LabelNodesProto>;
        GetAttributeKeys {}: () => Many<KeyTypeProto>;
        GetAttributesToHosts { keys }: Many<KeyProto> => Many<KeyHostsProto>;
        GetHostsToAttributes { hosts }: Texts => Many<HostAttributesProto>;
        GetResourceTypes {}: () => Many<ResourceTypeProto>;
        GetProfiles {}: () => One<ProfilesProto>;
        GetProfile { name }: Text => One<ResourcesProto>;
    }

    Client {
        GetNewReservation {}: () => One<ReservationIdProto>;
        SubmitReservation: SubmitReservationProto => ();
        UpdateReservation: UpdateReservationProto => ();
        DeleteReservation { id }: One<ReservationIdProto> => ();
        ListReservations: ListReservationsProto => Many<ReservationProto>;
    }

    Client {
        CreateToken: CreateTokenProto => IssuedTokenProto;
        RenewToken { token }: One<TokenProto> => Time;
        CancelToken { token }: One<TokenProto> => ();
        FilterViewable { applications }: Many<ApplicationIdProto> => Many<ApplicationIdProto>;
        GetSession {}: () => Text;
    }

    Master {
        RegisterMaster: RegisterProto => RegistrationProto;
        Allocate: AllocateProto => AllocationProto;
        FinishMaster: FinishProto => Flag;
    }

    Container {
        StartContainers { starts }: Many<StartProto> => StartedProto;
        StopContainers { ids }: Many<ContainerIdProto> => OutcomesProto<ContainerIdProto>;
        GetContainerStatuses { ids }: Many<ContainerIdProto> => OutcomesProto<StatusProto>;
        UpdateContainers { tokens }: Many<TokenProto> => OutcomesProto<ContainerIdProto>;
        Localize: LocalizeProto => ();
        GetLocalizationStatuses { ids }: Many<ContainerIdProto> => OutcomesProto<LocalizationProto>;
        ReinitializeContainer: ReinitializeProto => ();
        RestartContainer { id }: ContainerIdProto => ();
        RollbackReinitialization { id }: ContainerIdProto => ();
        CommitReinitialization { id }: ContainerIdProto => ();
        GetFreePort { id }: ContainerIdProto => Number;
    }

    Admin {
        RefreshQueues {}: () => ();
        RefreshMaximumPriority {}: () => ();
        RefreshAdmins {}: () => ();
        RefreshGroups {}: () => ();
        RefreshProxyUsers {}: () => ();
        RefreshServiceAcls {}: () => ();
        GetGroups { user }: Text => Texts;
        RefreshNodes: RefreshNodesProto => ();
        GetDrainingNodes {}: () => Many<NodeIdProto>;
        ResizeNodes { nodes }: NodeSizesProto => ();
        RefreshNodeSizes {}: () => ();
        AddLabels { labels }: LabelsProto => ();
        RemoveLabels { names }: Texts => ();
        ReplaceLabels: ReplaceLabelsProto => ();
        MapAttributes: MapAttributesProto => ();
    }

    HighAvailability {
        GetServiceStatus {}: () => ServiceStatusProto;
        MonitorHealth {}: () => ();
        BecomeActive {}: TransitionProto => ();
        BecomeStandby {}: TransitionProto => ();
    }
}
