//! Adds the likely cause, and what to do, to an error of the GSSAPI library.
//!
//! The errors are told apart by their words, because the library renumbers them as they pass through SPNEGO.

const SKEW: &str = "Clock skew: the clocks of the client, the server and the KDC must agree, by default to within \
                    five minutes";
const OLD_KEY: &str = "The keytab's key is not the one that the KDC has; export a new keytab";

/// Words of the library's error in lower case, and the advice for them. The first match counts.
const ADVICE: &[(&str, &str)] = &[
    ("clock skew", SKEW),
    ("not yet valid", SKEW),
    ("preauthentication failed", OLD_KEY),
    ("password incorrect", OLD_KEY),
    ("expired", "The ticket has expired; run kinit"),
    ("replay cache", "The server must be able to write its replay cache, in /var/tmp or in KRB5RCACHEDIR"),
    ("rcache", "The server must be able to write its replay cache, in /var/tmp or in KRB5RCACHEDIR"),
    ("replay", "This token was used before; each request needs a new one"),
    ("no kerberos credentials", "You have no ticket; run kinit"),
    ("no credentials", "You have no ticket; run kinit"),
    ("credentials cache", "You have no ticket; run kinit"),
    ("cannot contact any kdc", "The KDC is down or cannot be reached; tokens work without it"),
    ("cannot find kdc", "krb5.conf names no KDC for that realm"),
    ("not found in kerberos database", "The KDC does not know that principal; check its name and its host"),
    ("keytab is likely out of date", "The key has changed at the KDC; give the server the new keytab"),
    (
        "kvno",
        "The ticket is for another principal or an older key than the keytab has; run kinit and check the host's name",
    ),
    ("decrypt integrity check failed", OLD_KEY),
];

pub(super) fn explain(error: &gssapi::Error) -> String {
    let words = error.to_string().to_lowercase();
    match ADVICE.iter().find(|(sign, _)| words.contains(sign)) {
        Some((_, advice)) => format!("{error}. {advice}"),
        None => error.to_string(),
    }
}
