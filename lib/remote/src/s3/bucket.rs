//! What Hadoop's `fs.s3a.*` keys say about one bucket.

use url::{Host, Url};

use crate::error::{Error, Result};
use crate::settings::{INSTANCE_CREDENTIALS, KEYS_FILE, S3_PREFIX, Settings};
use crate::web::Proxy;

const DEFAULT_REGION: &str = "us-east-1";
const GLOBAL_ENDPOINT: &str = "s3.amazonaws.com";
/// Instance credentials are never asked for through a proxy.
const METADATA_HOST: &str = "169.254.169.254";

pub(super) struct Bucket {
    /// The URL to which an object's key is added.
    pub(super) endpoint: String,
    pub(super) region: String,
    pub(super) keys: Keys,
    pub(super) proxy: Option<Proxy>,
}

pub(super) enum Keys {
    Configured {
        access: String,
        secret: String,
        session: Option<String>,
    },
    /// Those of the role of the cloud's instance.
    Instance,
}

struct Reader<'a> {
    settings: &'a Settings,
    bucket: &'a str,
}

impl Bucket {
    pub(super) fn read(settings: &Settings, name: &str) -> Result<Self> {
        let reader = Reader { settings, bucket: name };
        let keys = reader.keys()?;
        let (endpoint, region) = reader.endpoint_and_region()?;
        Ok(Self { endpoint, region, keys, proxy: reader.proxy()? })
    }
}

impl Reader<'_> {
    fn get(&self, suffix: &str) -> Option<&str> {
        let own = self.settings.get(&format!("{S3_PREFIX}bucket.{}.{suffix}", self.bucket));
        own.or_else(|| self.settings.get(&format!("{S3_PREFIX}{suffix}")))
    }

    fn flag(&self, suffix: &str, default: bool) -> bool {
        self.get(suffix).and_then(|text| text.to_ascii_lowercase().parse().ok()).unwrap_or(default)
    }

    fn keys(&self) -> Result<Keys> {
        let owned = |suffix| self.get(suffix).map(str::to_owned);
        match (owned("access.key"), owned("secret.key")) {
            (Some(access), Some(secret)) => {
                Ok(Keys::Configured { access, secret, session: owned("session.token") })
            }
            (None, None) if self.settings.allows_instance_credentials => Ok(Keys::Instance),
            _ => Err(Error::Permanent(format!(
                "this node has no keys for the bucket; set both fs.s3a.access.key and fs.s3a.secret.key in the \
                 file that {KEYS_FILE} names, or set neither and turn on {INSTANCE_CREDENTIALS}"
            ))),
        }
    }

    fn endpoint_and_region(&self) -> Result<(String, String)> {
        let scheme = if self.flag("connection.ssl.enabled", true) { "https" } else { "http" };
        let region = self.get("endpoint.region");
        let text = match self.get("endpoint").filter(|&text| text != GLOBAL_ENDPOINT) {
            Some(text) if text.contains("://") => text.to_owned(),
            Some(text) => format!("{scheme}://{text}"),
            None => format!("{scheme}://s3.{}.amazonaws.com", region.unwrap_or(DEFAULT_REGION)),
        };
        let invalid =
            || Error::Permanent("this node's fs.s3a.endpoint is not a host or an HTTP URL".to_owned());
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(invalid)?;
        let host = url.host_str().unwrap_or_default().to_owned();
        let region = region.or_else(|| region_in(&host)).unwrap_or(DEFAULT_REGION).to_owned();
        // A bucket's name goes into the host only if it can be one label of a name that a certificate covers.
        let is_label = self.bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if self.flag("path.style.access", false) || !is_label || !matches!(url.host(), Some(Host::Domain(_)))
        {
            return Ok((format!("{}/{}", url.as_str().trim_end_matches('/'), self.bucket), region));
        }
        url.set_host(Some(&format!("{}.{host}", self.bucket))).map_err(|_| invalid())?;
        Ok((url.as_str().trim_end_matches('/').to_owned(), region))
    }

    fn proxy(&self) -> Result<Option<Proxy>> {
        let Some(host) = self.get("proxy.host") else { return Ok(None) };
        let has_tls = self.flag("proxy.ssl.enabled", false);
        let port = self.get("proxy.port").map_or(Ok(if has_tls { 443 } else { 80 }), str::parse);
        let port =
            port.map_err(|_| Error::Permanent("this node's fs.s3a.proxy.port is not a port".to_owned()))?;
        let login = self.get("proxy.username").zip(self.get("proxy.password"));
        Ok(Some(Proxy {
            has_tls,
            host: host.to_owned(),
            port,
            login: login.map(|(user, password)| (user.to_owned(), password.to_owned())),
            exceptions: vec![METADATA_HOST.to_owned()],
        }))
    }
}

/// The region in a host such as `s3.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let start = host.strip_suffix(".amazonaws.com").or_else(|| host.strip_suffix(".amazonaws.com.cn"))?;
    let label = start.trim_end_matches(".vpce").rsplit('.').next()?;
    Some(label.trim_start_matches("s3-")).filter(|region| region.contains('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, &str); 2] = [("fs.s3a.access.key", "a"), ("fs.s3a.secret.key", "s")];

    #[test]
    fn the_keys_give_a_buckets_endpoint_and_region() {
        const ENDPOINT: &str = "fs.s3a.endpoint";
        for (name, keys, expected) in [
            ("b", &[][..], "https://b.s3.us-east-1.amazonaws.com us-east-1"),
            ("b", &[("fs.s3a.endpoint.region", "eu-x")], "https://b.s3.eu-x.amazonaws.com eu-x"),
            ("b", &[(ENDPOINT, "s3-eu-x.amazonaws.com")], "https://b.s3-eu-x.amazonaws.com eu-x"),
            ("b.c", &[(ENDPOINT, "store")], "https://store/b.c us-east-1"),
            ("b", &[(ENDPOINT, "http://10.0.0.1:90/")], "http://10.0.0.1:90/b us-east-1"),
            ("b", &[(ENDPOINT, "store"), ("fs.s3a.path.style.access", "true")], "https://store/b us-east-1"),
            ("b", &[(ENDPOINT, "store"), ("fs.s3a.bucket.b.endpoint", "own")], "https://b.own us-east-1"),
            (
                "b",
                &[(ENDPOINT, "store"), ("fs.s3a.connection.ssl.enabled", "false")],
                "http://b.store us-east-1",
            ),
        ] {
            let bucket = Bucket::read(&Settings::of(&[&KEYS[..], keys].concat()), name).unwrap();
            assert_eq!(format!("{} {}", bucket.endpoint, bucket.region), expected);
        }
    }

    #[test]
    fn instance_credentials_are_chosen_only_if_they_are_allowed_and_no_key_is_set() {
        let chosen = |keys: &[(&str, &str)], is_allowed| {
            let mut settings = Settings::of(keys);
            settings.allows_instance_credentials = is_allowed;
            match Bucket::read(&settings, "b").map(|bucket| bucket.keys) {
                Ok(Keys::Configured { .. }) => "configured",
                Ok(Keys::Instance) => "instance",
                Err(_) => "refused",
            }
        };
        assert_eq!([chosen(&[], false), chosen(&[], true)], ["refused", "instance"]);
        assert_eq!([chosen(&KEYS[..1], true), chosen(&KEYS, true)], ["refused", "configured"]);
    }
}
