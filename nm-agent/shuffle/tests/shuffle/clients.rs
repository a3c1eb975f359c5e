//! Writes what tasks write, and calls as readers do. The tests of whole clusters use this file too.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use model::records::ApplicationId;
use ring::hmac;

pub(crate) fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    socket
}

pub(crate) fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub(crate) fn job_token(password: &str) -> Vec<u8> {
    ["job", password, "mapreduce.job", ""]
        .iter()
        .flat_map(|it| [&[it.len() as u8], it.as_bytes()].concat())
        .collect()
}

/// Writes `file.out` and its index. Each partition's raw length is one more than its stored length.
pub(crate) fn write_map_output(folder: &Path, partitions: &[&[u8]]) {
    let mut index = Vec::new();
    let mut offset = 0;
    for length in partitions.iter().map(|partition| partition.len() as u64) {
        index.extend([offset, length + 1, length].into_iter().flat_map(u64::to_be_bytes));
        offset += length;
    }
    index.extend(u64::from(crc32fast::hash(&index)).to_be_bytes());
    write(&folder.join("file.out.index"), &index);
    write(&folder.join("file.out"), &partitions.concat());
}

pub(crate) fn sign(secret: &str, text: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
    BASE64_STANDARD.encode(hmac::sign(&key, text.as_bytes()))
}

/// A reducer's request, and the `ReplyHash` that it expects.
pub(crate) fn map_request(
    port: u16,
    application: ApplicationId,
    secret: &str,
    query: &str,
) -> (String, String) {
    let target = format!("/mapOutput?job={}&{query}", application.to_string().replace("application", "job"));
    let hash = sign(secret, &format!("{port}{target}"));
    let request =
        format!("GET {target} HTTP/1.1\r\nname: mapreduce\r\nversion: 1.0.0\r\nUrlHash: {hash}\r\n\r\n");
    (request, sign(secret, &hash))
}

#[derive(Debug)]
pub(crate) struct HttpReply {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
}

pub(crate) fn exchange(socket: &mut (impl Read + Write), request: &str) -> HttpReply {
    socket.write_all(request.as_bytes()).unwrap();
    let mut reader = BufReader::new(socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(reader.read_line(&mut head).unwrap(), 0, "the reply ends after {head:?}");
    }
    assert!(head.contains("\r\nname: mapreduce\r\nversion: 1.0.0\r\n"), "{head}");
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    HttpReply { status: head[9..12].parse().unwrap(), head, body }
}

pub(crate) fn int(number: i32) -> Vec<u8> {
    number.to_be_bytes().into()
}

pub(crate) fn long(number: i64) -> Vec<u8> {
    number.to_be_bytes().into()
}

pub(crate) fn text(text: &str) -> Vec<u8> {
    [&int(text.len() as i32), text.as_bytes()].concat()
}

pub(crate) fn array<T>(items: impl IntoIterator<Item = T>, encode: impl Fn(T) -> Vec<u8>) -> Vec<u8> {
    let items: Vec<_> = items.into_iter().map(encode).collect();
    [int(items.len() as i32), items.concat()].concat()
}

/// Where an executor with these folders, of 64 subfolders each, keeps a file.
pub(crate) fn block_path(folders: &[PathBuf], name: &str) -> PathBuf {
    let hash = name.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let hash = hash.unsigned_abs() as usize;
    folders[hash % folders.len()].join(format!("{:02x}/{name}", hash / folders.len() % 64))
}

/// Writes a map's output for shuffle 0.
pub(crate) fn write_blocks(folders: &[PathBuf], map: i64, partitions: &[&[u8]]) {
    let offsets = (0..=partitions.len()).flat_map(|end| long(partitions[..end].concat().len() as i64));
    write(&block_path(folders, &format!("shuffle_0_{map}_0.index")), &Vec::from_iter(offsets));
    write(&block_path(folders, &format!("shuffle_0_{map}_0.data")), &partitions.concat());
}

/// A failure is the text that the service sent.
pub(crate) struct SparkClient {
    pub(crate) socket: TcpStream,
    pub(crate) application: ApplicationId,
}

impl SparkClient {
    pub(crate) fn new(port: u16, application: ApplicationId) -> Self {
        Self { socket: connect(port), application }
    }

    /// Sends a frame, and gives what follows `id` in the reply, which must have the type `success` or the next.
    pub(crate) fn request(
        &mut self,
        kind: u8,
        id: &[u8],
        rest: &[u8],
        success: u8,
    ) -> Result<Vec<u8>, String> {
        let frame = [&long((9 + id.len() + rest.len()) as i64), &[kind][..], id, rest].concat();
        self.socket.write_all(&frame).unwrap();
        let length = u64::from_be_bytes(self.read(8).try_into().unwrap());
        let reply = self.read(length as usize - 8);
        let rest = reply[1..].strip_prefix(id).unwrap();
        if reply[0] == success {
            return Ok(rest.to_vec());
        }
        assert_eq!((reply[0], &rest[..4]), (success + 1, &int(rest.len() as i32 - 4)[..]));
        Err(String::from_utf8(rest[4..].to_vec()).unwrap())
    }

    pub(crate) fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub(crate) fn call(&mut self, kind: u8, fields: &[Vec<u8>]) -> Result<Vec<u8>, String> {
        let body = [vec![kind], text(&self.application.to_string()), fields.concat()].concat();
        let reply = self.request(3, &long(77), &[int(body.len() as i32), body].concat(), 4)?;
        assert_eq!(reply[..4], int(reply.len() as i32 - 4));
        Ok(reply[4..].to_vec())
    }

    /// DIGEST-MD5, as RFC 2831 has it.
    pub(crate) fn authenticate(&mut self, secret: &str) -> Result<(), String> {
        let challenge = String::from_utf8(self.call(0xea, &[text("")])?).unwrap();
        let nonce = challenge.split("nonce=\"").nth(1).unwrap().split('"').next().unwrap();
        let user = BASE64_STANDARD.encode("sparkSaslUser");
        let mut password = BASE64_STANDARD.encode(secret);
        if password.len() > 76 {
            password.insert(76, '\n');
        }
        let start = Md5::digest(format!("{user}:default:{password}"));
        let key = Md5::digest([&start[..], format!(":{nonce}:mine").as_bytes()].concat());
        let digest = |method: &str| {
            let request = Md5::digest(format!("{method}:null/default"));
            format!("{:x}", Md5::digest(format!("{key:x}:{nonce}:00000001:mine:auth:{request:x}")))
        };
        let answer = format!(
            "username=\"{user}\",realm=\"default\",nonce=\"{nonce}\",nc=00000001,cnonce=\"mine\",\
             digest-uri=\"null/default\",response={},qop=auth",
            digest("AUTHENTICATE")
        );
        assert_eq!(self.call(0xea, &[text(&answer)])?, format!("rspauth={}", digest("")).as_bytes());
        Ok(())
    }

    pub(crate) fn register(&mut self, executor: &str, folders: &[PathBuf]) -> Result<(), String> {
        let folders = array(folders, |folder| text(folder.to_str().unwrap()));
        assert_eq!(self.call(2, &[text(executor), folders, int(64), text("sort")])?, [0u8; 0]);
        Ok(())
    }

    /// Opens blocks of shuffle 0, given as maps and their reducers. It gives the handle of a stream.
    pub(crate) fn open(
        &mut self,
        executor: &str,
        maps: &[(i64, &[i32])],
        is_batch: bool,
    ) -> Result<Vec<u8>, String> {
        let reducers = array(maps, |(_, reducers)| array(reducers.iter().copied(), int));
        self.call(
            9,
            &[text(executor), int(0), array(maps, |(map, _)| long(*map)), reducers, vec![is_batch.into()]],
        )
    }

    pub(crate) fn chunks(&mut self, handle: &[u8]) -> Vec<Result<Vec<u8>, String>> {
        assert_eq!(handle[0], 3);
        let count = i32::from_be_bytes(handle[9..].try_into().unwrap());
        (0..count).map(|index| self.request(0, &[&handle[1..9], &int(index)].concat(), &[], 1)).collect()
    }

    pub(crate) fn fetch(&mut self, executor: &str, map: i64, reducer: i32) -> Result<Vec<u8>, String> {
        let handle = self.open(executor, &[(map, &[reducer])], false)?;
        self.chunks(&handle).remove(0)
    }
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, phrase: &str) {
    assert!(
        result.as_ref().is_err_and(|reason| reason.contains(phrase)),
        "expected {phrase:?}, got {result:?}"
    );
}
