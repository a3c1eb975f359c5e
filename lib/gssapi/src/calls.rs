//! The calls into the library. All of this crate's unsafe code is here.
//!
//! Each call passes pointers to locals that outlive it, or null where RFC 2744 makes an argument optional. Whatever
//! the library allocates goes straight into an `Owned` or an `Output`, which releases it once.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

use crate::Error;
use crate::types::*;

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)+) => {
        /// The loaded library. Each of its functions also takes the place for a minor status, as its first argument.
        pub struct Library {
            $($name: unsafe extern "C" fn(*mut Status, $($argument),*) -> Status,)+
            _file: libloading::Library,
        }

        impl Library {
            fn open(file: &str) -> Result<Self, libloading::Error> {
                // SAFETY: the operator names the file as a GSSAPI library, and these are its standard signatures.
                // The functions stay valid, because the file is kept with them.
                unsafe {
                    let file = libloading::Library::new(file)?;
                    Ok(Self { $($name: *file.get(stringify!($name))?,)+ _file: file })
                }
            }
        }
    };
}

functions! {
    gss_import_name(*const Buffer, *const Oid, *mut Handle);
    gss_canonicalize_name(Handle, *const Oid, *mut Handle);
    gss_display_name(Handle, *mut Buffer, *mut *const Oid);
    gss_acquire_cred_from(Handle, u32, *const OidSet, c_int, *const Store, *mut Handle, *mut *mut OidSet, *mut u32);
    gss_init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, *const c_void, *const Buffer,
        *mut *const Oid, *mut Buffer, *mut u32, *mut u32
    );
    gss_accept_sec_context(
        *mut Handle, Handle, *const Buffer, *const c_void,
        *mut Handle, *mut *const Oid, *mut Buffer, *mut u32, *mut u32, *mut Handle
    );
    gss_inquire_context(Handle, *mut Handle, *mut Handle, *mut u32, *mut *const Oid, *mut u32, *mut c_int, *mut c_int);
    gss_wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32);
    gss_display_status(Status, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Handle);
    gss_release_cred(*mut Handle);
    gss_delete_sec_context(*mut Handle, *mut Buffer);
}

/// A handle that is released when it is dropped.
struct Owned {
    handle: Handle,
    library: &'static Library,
    kind: Kind,
}

enum Kind {
    Name,
    Credential,
    Context,
}

// SAFETY: the library ties no handle to a thread. `Owned` is not `Sync`, so one thread uses it at a time.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.handle.is_null() {
            return;
        }
        // SAFETY: the library made this handle, of this kind, and nothing else releases it.
        unsafe {
            match self.kind {
                Kind::Name => (self.library.gss_release_name)(&mut 0, &mut self.handle),
                Kind::Credential => (self.library.gss_release_cred)(&mut 0, &mut self.handle),
                Kind::Context => (self.library.gss_delete_sec_context)(&mut 0, &mut self.handle, null_mut()),
            };
        }
    }
}

/// A buffer for the library to fill.
struct Output(Buffer<'static>, &'static Library);

impl Output {
    fn to_vec(&self) -> Vec<u8> {
        if self.0.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has allocated this many bytes, and they stay until `self` is dropped.
        unsafe { std::slice::from_raw_parts(self.0.value, self.0.length) }.to_vec()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: the buffer is empty, or the library allocated it.
        unsafe { (self.1.gss_release_buffer)(&mut 0, &mut self.0) };
    }
}

/// A client's ticket, which a key in the keytab has opened.
pub struct Accepted {
    pub context: Context,
    /// The client's principal.
    pub client: String,
    /// The principal of the key that opened the ticket.
    pub server: String,
    pub time_left: Duration,
    /// The server's proof. It is empty if the client asked for none.
    pub reply: Vec<u8>,
}

impl Library {
    /// A process keeps the first library that it loads. After a failure, the next call tries again.
    pub fn load(file: &str) -> Result<&'static Self, Error> {
        static LOADED: OnceLock<Library> = OnceLock::new();
        if let Some(library) = LOADED.get() {
            return Ok(library);
        }
        let library = Self::open(file).map_err(|error| {
            Error::new(
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
            )
        })?;
        Ok(LOADED.get_or_init(|| library))
    }

    /// The `default_realm` of `krb5.conf`.
    pub fn default_realm(&'static self) -> Result<String, Error> {
        let bare = self.name("any")?;
        let mut full = self.owned(Kind::Name);
        // SAFETY: see the top of this file.
        self.call(|minor| unsafe {
            (self.gss_canonicalize_name)(minor, bare.handle, &Oid::of(KERBEROS), &mut full.handle)
        })?;
        Ok(self.text_of(&full)?.trim_start_matches("any@").to_owned())
    }

    /// Succeeds if the keytab has a key for the principal.
    pub fn find_key(&'static self, keytab: &str, principal: &str) -> Result<(), Error> {
        self.credential(ACCEPT, Some(&self.name(principal)?), &[(c"keytab", keytab)], true).map(drop)
    }

    /// Opens a client's first token, which is plain Kerberos or SPNEGO, with any key in the keytab. The keytab is
    /// read anew, and the library's replay cache refuses a token that it has seen.
    pub fn accept(&'static self, keytab: &str, token: &[u8]) -> Result<Accepted, Error> {
        // The error for a bad keytab is clear only if Kerberos alone is asked for.
        self.credential(ACCEPT, None, &[(c"keytab", keytab)], true)?;
        let credential = self.credential(ACCEPT, None, &[(c"keytab", keytab)], false)?;
        let mut context = self.owned(Kind::Context);
        let [mut client, mut server] = [Kind::Name, Kind::Name].map(|kind| self.owned(kind));
        let mut reply = self.output();
        let mut mechanism = null();
        let mut flags = 0;
        let mut seconds_left = 0;
        // SAFETY: see the top of this file. The last argument declines any credentials that the client delegates.
        let status = self.call(|minor| unsafe {
            (self.gss_accept_sec_context)(
                minor,
                &mut context.handle,
                credential.handle,
                &Buffer::of(token),
                null(),
                &mut client.handle,
                &mut mechanism,
                &mut reply.0,
                &mut flags,
                &mut seconds_left,
                null_mut(),
            )
        })?;
        // SAFETY: a mechanism's identifier is null, or in the library's static memory.
        let mechanism = unsafe {
            mechanism.as_ref().map(|oid| std::slice::from_raw_parts(oid.elements, oid.length as usize))
        };
        if status != COMPLETE || !matches!(mechanism, Some(KERBEROS | MICROSOFT_KERBEROS)) {
            return Err(Error::new("the token holds no Kerberos ticket"));
        }
        if flags & ANONYMOUS != 0 {
            return Err(Error::new("the ticket is anonymous"));
        }
        // SAFETY: see the top of this file.
        self.call(|minor| unsafe {
            (self.gss_inquire_context)(
                minor,
                context.handle,
                null_mut(),
                &mut server.handle,
                null_mut(),
                null_mut(),
                null_mut(),
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(Accepted {
            context: Context(context),
            client: self.text_of(&client)?,
            server: self.text_of(&server)?,
            time_left: Duration::from_secs(seconds_left.into()),
            reply: reply.to_vec(),
        })
    }

    /// Makes the first token for `server`, with the tickets in `cache` or else in the default cache. It asks the KDC
    /// if the cache has no ticket for that server. [`Context::confirm`] must follow.
    pub fn initiate(&'static self, cache: Option<&str>, server: &str) -> Result<(Context, Vec<u8>), Error> {
        let cache = cache.map(|cache| (c"ccache", cache));
        let credential = self.credential(INITIATE, None, cache.as_slice(), true)?;
        let mut context = Context(self.owned(Kind::Context));
        let (_, token) = context.step(credential.handle, &self.name(server)?, &[])?;
        Ok((context, token))
    }

    /// Makes sure that `cache` has tickets for the principal, by asking the KDC with the keytab's key if necessary.
    pub fn log_in(&'static self, principal: &str, keytab: &str, cache: &str) -> Result<(), Error> {
        let name = self.name(principal)?;
        let places = [(c"client_keytab", keytab), (c"ccache", cache)];
        let credential = self.credential(INITIATE, Some(&name), &places, true)?;
        // The library asks the KDC only when a credential is first used.
        Context(self.owned(Kind::Context)).step(credential.handle, &name, &[]).map(drop)
    }

    fn credential(
        &'static self,
        usage: c_int,
        name: Option<&Owned>,
        places: &[(&CStr, &str)],
        is_kerberos_only: bool,
    ) -> Result<Owned, Error> {
        let values: Result<Vec<_>, _> = places.iter().map(|(_, value)| CString::new(*value)).collect();
        let values = values.map_err(|_| Error::new("a file's name has a NUL character"))?;
        let pairs = places.iter().zip(&values);
        let elements = Vec::from_iter(
            pairs.map(|((key, _), value)| StoreElement { key: key.as_ptr(), value: value.as_ptr() }),
        );
        let store = (!elements.is_empty())
            .then_some(Store { count: elements.len() as _, elements: elements.as_ptr() });
        let kerberos = Oid::of(KERBEROS);
        let mechanisms = is_kerberos_only.then_some(OidSet { count: 1, elements: &kerberos });
        let mut credential = self.owned(Kind::Credential);
        // SAFETY: see the top of this file.
        self.call(|minor| unsafe {
            (self.gss_acquire_cred_from)(
                minor,
                name.map_or(null_mut(), |name| name.handle),
                INDEFINITE,
                mechanisms.as_ref().map_or(null(), std::ptr::from_ref),
                usage,
                store.as_ref().map_or(null(), std::ptr::from_ref),
                &mut credential.handle,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(credential)
    }

    fn name(&'static self, principal: &str) -> Result<Owned, Error> {
        let mut name = self.owned(Kind::Name);
        let text = Buffer::of(principal.as_bytes());
        // SAFETY: see the top of this file.
        self.call(|minor| unsafe {
            (self.gss_import_name)(minor, &text, &Oid::of(PRINCIPAL_NAME), &mut name.handle)
        })?;
        Ok(name)
    }

    fn text_of(&'static self, name: &Owned) -> Result<String, Error> {
        let mut text = self.output();
        // SAFETY: see the top of this file.
        self.call(|minor| unsafe { (self.gss_display_name)(minor, name.handle, &mut text.0, null_mut()) })?;
        String::from_utf8(text.to_vec()).map_err(|_| Error::new("a principal's name is not UTF-8"))
    }

    fn owned(&'static self, kind: Kind) -> Owned {
        Owned { handle: null_mut(), library: self, kind }
    }

    fn output(&'static self) -> Output {
        Output(Buffer::EMPTY, self)
    }

    /// Gives `COMPLETE` or `CONTINUE_NEEDED`. Any other status is an error, including those that only warn of a
    /// repeated or missing message.
    fn call(&'static self, function: impl FnOnce(&mut Status) -> Status) -> Result<Status, Error> {
        let mut minor = 0;
        match function(&mut minor) {
            status @ (COMPLETE | CONTINUE_NEEDED) => Ok(status),
            major => {
                let detail = (minor != 0).then(|| self.describe(minor, MINOR_STATUS));
                // The library turns a minor status of zero into a code that it describes with these words.
                let says_something =
                    |text: &String| !["", "Success", "Unknown error"].contains(&text.as_str());
                Err(Error::new(
                    detail.filter(says_something).unwrap_or_else(|| self.describe(major, MAJOR_STATUS)),
                ))
            }
        }
    }

    /// The library keeps the details of an error for the thread that met it, so this must run on that thread.
    fn describe(&'static self, status: Status, kind: c_int) -> String {
        let mut text = self.output();
        // SAFETY: see the top of this file.
        unsafe { (self.gss_display_status)(&mut 0, status, kind, null(), &mut 0, &mut text.0) };
        String::from_utf8_lossy(&text.to_vec()).trim_end_matches('\0').to_owned()
    }
}

/// The keys and message counts that a client and a server share.
pub struct Context(Owned);

impl Context {
    /// Checks the server's proof, on the side of the client.
    pub fn confirm(&mut self, server: &str, reply: &[u8]) -> Result<(), Error> {
        match self.step(null_mut(), &self.0.library.name(server)?, reply)? {
            (COMPLETE, _) => Ok(()),
            _ => Err(Error::new("the server's proof is incomplete")),
        }
    }

    fn step(&mut self, credential: Handle, server: &Owned, input: &[u8]) -> Result<(Status, Vec<u8>), Error> {
        let library = self.0.library;
        let mut token = library.output();
        // SAFETY: see the top of this file.
        let status = library.call(|minor| unsafe {
            (library.gss_init_sec_context)(
                minor,
                credential,
                &mut self.0.handle,
                server.handle,
                &Oid::of(KERBEROS),
                MUTUAL | REPLAY | SEQUENCE | CONFIDENTIALITY | INTEGRITY,
                0,
                null(),
                &Buffer::of(input),
                null_mut(),
                &mut token.0,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((status, token.to_vec()))
    }

    /// Signs a message, and encrypts it if asked to.
    pub fn wrap(&mut self, message: &[u8], encrypts: bool) -> Result<Vec<u8>, Error> {
        let library = self.0.library;
        let mut wrapped = library.output();
        let mut is_encrypted = 0;
        let message = Buffer::of(message);
        // SAFETY: see the top of this file.
        library.call(|minor| unsafe {
            (library.gss_wrap)(
                minor,
                self.0.handle,
                encrypts.into(),
                0,
                &message,
                &mut is_encrypted,
                &mut wrapped.0,
            )
        })?;
        if encrypts && is_encrypted == 0 {
            return Err(Error::new("the message could not be encrypted"));
        }
        Ok(wrapped.to_vec())
    }

    /// Refuses a message that was altered, repeated or sent out of order.
    pub fn open(&mut self, wrapped: &[u8], must_be_encrypted: bool) -> Result<Vec<u8>, Error> {
        let library = self.0.library;
        let mut message = library.output();
        let mut is_encrypted = 0;
        let wrapped = Buffer::of(wrapped);
        // SAFETY: see the top of this file.
        library.call(|minor| unsafe {
            (library.gss_unwrap)(
                minor,
                self.0.handle,
                &wrapped,
                &mut message.0,
                &mut is_encrypted,
                null_mut(),
            )
        })?;
        if must_be_encrypted && is_encrypted == 0 {
            return Err(Error::new("the message is not encrypted"));
        }
        Ok(message.to_vec())
    }
}
