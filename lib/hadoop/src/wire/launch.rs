//! Launch contexts.

use std::collections::BTreeMap;

use model::records::{
    ApplicationAcls, ExactCommand, LaunchContext, LocalResource, LocalResourceKind, ResourceUrl, Visibility,
};

use super::shapes::Named;
use super::{Carries, Decoded, in_range, need, or_default, unless_empty};

const VIEW: i32 = 1;
const MODIFY: i32 = 2;
const NO_PORT: i32 = -1;

codes! {
    LocalResourceKind { Archive = 1, File = 2, Pattern = 3 }
    Visibility { Public = 1, Private = 2, Application = 3 }
}

mapped_messages! {
    struct LaunchProto for LaunchContext {
        1 (message, repeated) resources: Vec<Named<LocalResourceProto>>,
        /// Hadoop tries to parse the tokens whenever the field is there.
        2 (bytes = "vec", optional) tokens: Option<Vec<u8>> => or_default written by unless_empty,
        3 (btree_map = "string, bytes") service_data: BTreeMap<String, Vec<u8>>,
        4 (btree_map = "string, string") environment: BTreeMap<String, String>,
        5 (string, repeated) commands: Vec<String>,
        6 (message, repeated) acls: Vec<AclProto>,
        1000 (message, optional) exact: Option<ExactCommandProto>,
    }

    struct LocalResourceProto for LocalResource {
        1 (message, optional) url: Option<UrlProto> => need("the URL of a local resource"),
        2 (int64, required) size: i64,
        3 (int64, required) modified: i64,
        4 (int32, optional) kind: Option<i32> => need("the type of a local resource"),
        5 (int32, optional) visibility: Option<i32> => need("the visibility of a local resource"),
        6 (string, optional) pattern: Option<String>,
    }
}

messages! {
    struct AclProto {
        1 (int32, required) access: i32,
        2 (string, required, default = " ") list: String,
    }

    struct UrlProto {
        1 (string, required) scheme: String,
        2 (string, optional) host: Option<String>,
        3 (int32, required, default = "-1") port: i32,
        4 (string, required) path: String,
    }

    struct ExactCommandProto {
        1 (bytes = "vec", repeated) arguments: Vec<Vec<u8>>,
        2 (message, repeated) environment: Vec<VariableProto>,
    }

    struct VariableProto {
        1 (string, required) name: String,
        2 (bytes = "vec", required) value: Vec<u8>,
    }
}

impl Carries<ApplicationAcls> for Vec<AclProto> {
    fn pack(acls: &ApplicationAcls) -> Self {
        let lists = [(VIEW, &acls.view), (MODIFY, &acls.modify)].into_iter();
        lists.filter_map(|(access, list)| Some(AclProto { access, list: list.clone()? })).collect()
    }

    fn unpack(self) -> Decoded<ApplicationAcls> {
        let list = |access| self.iter().rfind(|acl| acl.access == access).map(|acl| acl.list.clone());
        Ok(ApplicationAcls { view: list(VIEW), modify: list(MODIFY) })
    }
}

impl Carries<ResourceUrl> for UrlProto {
    fn pack(url: &ResourceUrl) -> Self {
        let ResourceUrl { scheme, host, port, path } = url.clone();
        Self { scheme, host, port: port.map_or(NO_PORT, i32::from), path }
    }

    fn unpack(self) -> Decoded<ResourceUrl> {
        let Self { scheme, host, port, path } = self;
        let port = (port > 0).then(|| in_range(port, "the port of a URL")).transpose()?;
        Ok(ResourceUrl { scheme, host: host.filter(|host| !host.is_empty()), port, path })
    }
}

impl Carries<ExactCommand> for ExactCommandProto {
    fn pack(command: &ExactCommand) -> Self {
        let environment =
            command.environment.iter().cloned().map(|(name, value)| VariableProto { name, value });
        Self { arguments: command.arguments.clone(), environment: environment.collect() }
    }

    fn unpack(self) -> Decoded<ExactCommand> {
        let environment = self.environment.into_iter().map(|variable| (variable.name, variable.value));
        Ok(ExactCommand { arguments: self.arguments, environment: environment.collect() })
    }
}
