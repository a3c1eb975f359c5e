//! Launch contexts.

use std::collections::BTreeMap;

use model::records::{
    ApplicationAcls, ExactCommand, LaunchContext, LocalResource, LocalResourceKind, ResourceUrl, Visibility,
};

use super::shapes::Named;
use super::{Carries, Decoded, in_range, maybe, need, pack, some};

const VIEW: i32 = 1;
const MODIFY: i32 = 2;
const NO_PORT: i32 = -1;

codes! {
    LocalResourceKind { Archive = 1, File = 2, Pattern = 3 }
    Visibility { Public = 1, Private = 2, Application = 3 }
}

messages! {
    struct LaunchProto {
        1 (message, repeated) resources: Vec<Named<LocalResourceProto>>,
        2 (bytes = "vec", optional) tokens: Option<Vec<u8>>,
        3 (btree_map = "string, bytes") service_data: BTreeMap<String, Vec<u8>>,
        4 (btree_map = "string, string") environment: BTreeMap<String, String>,
        5 (string, repeated) commands: Vec<String>,
        6 (message, repeated) acls: Vec<AclProto>,
        1000 (message, optional) exact: Option<ExactCommandProto>,
    }

    struct AclProto {
        1 (int32, required) access: i32,
        2 (string, required, default = " ") list: String,
    }

    struct LocalResourceProto {
        1 (message, optional) url: Option<UrlProto>,
        2 (int64, required) size: i64,
        3 (int64, required) modified: i64,
        4 (int32, optional) kind: Option<i32>,
        5 (int32, optional) visibility: Option<i32>,
        6 (string, optional) pattern: Option<String>,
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

impl Carries<LaunchContext> for LaunchProto {
    fn pack(launch: &LaunchContext) -> Self {
        Self {
            resources: pack(&launch.resources),
            // Hadoop tries to parse the tokens whenever the field is there.
            tokens: (!launch.tokens.is_empty()).then(|| launch.tokens.clone()),
            service_data: launch.service_data.clone(),
            environment: launch.environment.clone(),
            commands: launch.commands.clone(),
            acls: pack(&launch.acls),
            exact: launch.exact.as_ref().map(pack),
        }
    }

    fn unpack(self) -> Decoded<LaunchContext> {
        Ok(LaunchContext {
            commands: self.commands,
            environment: self.environment,
            resources: self.resources.unpack()?,
            tokens: self.tokens.unwrap_or_default(),
            service_data: self.service_data,
            acls: self.acls.unpack()?,
            exact: maybe(self.exact)?,
        })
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

impl Carries<LocalResource> for LocalResourceProto {
    fn pack(resource: &LocalResource) -> Self {
        Self {
            url: some(&resource.url),
            size: resource.size,
            modified: resource.modified,
            kind: some(&resource.kind),
            visibility: some(&resource.visibility),
            pattern: resource.pattern.clone(),
        }
    }

    fn unpack(self) -> Decoded<LocalResource> {
        Ok(LocalResource {
            url: need(self.url, "the URL of a local resource")?,
            kind: need(self.kind, "the type of a local resource")?,
            visibility: need(self.visibility, "the visibility of a local resource")?,
            size: self.size,
            modified: self.modified,
            pattern: self.pattern,
        })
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
