//! Spark's frames and messages, as bytes.
//!
//! A frame is its length in 8 bytes, which counts itself, a type byte and the fields. A string or an array starts with
//! its length in 4 bytes. All numbers are big-endian.

use std::fmt;

use model::records::ApplicationId;

pub(crate) const LENGTH_BYTES: u64 = 8;
/// The most blocks in one request, and also in all open streams of a connection.
pub(crate) const MAX_BLOCKS: usize = 1 << 18;
/// The most folders of an executor.
const MAX_FOLDERS: usize = 256;
/// The most executors in one question about their folders.
const MAX_EXECUTORS: usize = 4096;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;

/// Why bytes are not a frame or a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Malformed(&'static str);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Heddle's shuffle service cannot take this request: {}", self.0)
    }
}

const CUT_SHORT: Malformed = Malformed("it is cut short");
const TOO_MANY: Malformed = Malformed("a list or a string in it is too long");
const NOT_A_BLOCK: Malformed = Malformed("a block has an invalid name or range");
const PUSH: Malformed = Malformed("push-based shuffle is not served; unset spark.shuffle.push.enabled");

type Read<T> = Result<T, Malformed>;

#[derive(Debug)]
pub(crate) enum Frame<'a> {
    /// A message that cannot be read fails only its own call.
    Rpc {
        id: i64,
        message: Read<Message<'a>>,
    },
    Chunk(ChunkId),
    /// Asks for a chunk whose bytes follow outside a frame, by a name of the form `STREAM_INDEX`.
    Stream(&'a str),
    /// It needs no answer, and means nothing to a shuffle service.
    OneWay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ChunkId {
    pub(crate) stream: i64,
    pub(crate) index: i32,
}

#[derive(Debug)]
pub(crate) struct Message<'a> {
    pub(crate) application: ApplicationId,
    pub(crate) call: Call<'a>,
}

#[derive(Debug)]
pub(crate) enum Call<'a> {
    Sasl(&'a [u8]),
    /// The start of the handshake with which a job that has `spark.network.crypto.enabled` agrees on a key.
    Encrypt,
    Register {
        executor: &'a str,
        folders: Vec<&'a str>,
        subfolders: u32,
    },
    Open {
        executor: &'a str,
        blocks: Vec<Block>,
    },
    Folders {
        executors: Vec<&'a str>,
    },
    /// Each name is safe as the name of a file.
    Remove {
        executor: &'a str,
        names: Vec<&'a str>,
    },
    Diagnose {
        executor: &'a str,
        block: MapBlock,
        checksum: i64,
        algorithm: &'a str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Block {
    Map(MapBlock),
    /// A partition of an RDD that is cached on disk.
    Cached {
        rdd: u32,
        partition: u32,
    },
}

/// What a map wrote for the reducers from `first` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MapBlock {
    pub(crate) shuffle: u32,
    pub(crate) map: i64,
    pub(crate) first: u32,
    pub(crate) end: u32,
}

impl MapBlock {
    fn new(shuffle: u32, map: i64, first: u32, end: Option<u32>) -> Read<Self> {
        let end = end.or(first.checked_add(1)).filter(|&end| end > first).ok_or(NOT_A_BLOCK)?;
        Ok(Self { shuffle, map, first, end })
    }
}

impl Block {
    fn named(name: &str) -> Read<Self> {
        fn number<T: std::str::FromStr>(text: &str) -> Read<T> {
            text.parse().map_err(|_| NOT_A_BLOCK)
        }
        match name.split('_').collect::<Vec<_>>()[..] {
            ["rdd", rdd, partition] => Ok(Self::Cached { rdd: number(rdd)?, partition: number(partition)? }),
            ["shuffle", shuffle, map, first, ref end @ ..] if end.len() <= 1 => {
                let end = end.first().map(|end| number(end)).transpose()?;
                MapBlock::new(number(shuffle)?, number(map)?, number(first)?, end).map(Self::Map)
            }
            _ => Err(NOT_A_BLOCK),
        }
    }
}

impl ChunkId {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (stream, index) = name.split_once('_')?;
        Some(Self { stream: stream.parse().ok()?, index: index.parse().ok()? })
    }
}

impl<'a> Frame<'a> {
    /// `bytes` are what follows the frame's length.
    pub(crate) fn parse(bytes: &'a [u8]) -> Read<Self> {
        let mut reader = Reader(bytes);
        match reader.byte()? {
            0 => Ok(Self::Chunk(ChunkId { stream: reader.long()?, index: reader.int()? })),
            3 => {
                let id = reader.long()?;
                // The body is the rest of the frame, so its length says nothing new.
                reader.int()?;
                Ok(Self::Rpc { id, message: reader.message() })
            }
            6 => Ok(Self::Stream(reader.text()?)),
            9 => Ok(Self::OneWay),
            10 | 11 => Ok(Self::Rpc { id: reader.long()?, message: Err(PUSH) }),
            _ => Err(Malformed("its frame has an unknown type")),
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn message(&mut self) -> Read<Message<'a>> {
        let read_call = match self.byte()? {
            0 => Self::open,
            2 => Self::register,
            7 => Self::remove,
            9 => Self::fetch,
            10 => Self::folders,
            16 => Self::diagnose,
            0xea => Self::sasl,
            0xfb => Self::encrypt,
            12..=15 | 18 | 19 => return Err(PUSH),
            _ => return Err(Malformed("its kind is unknown")),
        };
        let application = self.text()?.parse().map_err(|_| Malformed("its application id is invalid"))?;
        Ok(Message { application, call: read_call(self)? })
    }

    fn sasl(&mut self) -> Read<Call<'a>> {
        self.bytes(MAX_TEXT_BYTES).map(Call::Sasl)
    }

    fn encrypt(&mut self) -> Read<Call<'a>> {
        Ok(Call::Encrypt)
    }

    fn register(&mut self) -> Read<Call<'a>> {
        let executor = self.name()?;
        let folders = self.list(MAX_FOLDERS, Self::text)?;
        let subfolders = self.natural()?;
        if folders.is_empty() || subfolders == 0 {
            return Err(Malformed("an executor needs a folder and a subfolder"));
        }
        Ok(Call::Register { executor, folders, subfolders })
    }

    fn open(&mut self) -> Read<Call<'a>> {
        Ok(Call::Open {
            executor: self.name()?,
            blocks: self.list(MAX_BLOCKS, |it| Block::named(it.text()?))?,
        })
    }

    fn fetch(&mut self) -> Read<Call<'a>> {
        let executor = self.name()?;
        let shuffle = self.natural()?;
        let maps = self.list(MAX_BLOCKS, Self::long)?;
        // The flag comes last, but decides what the lists before it mean.
        let is_batch = *self.0.split_off_last().ok_or(CUT_SHORT)? != 0;
        if self.natural()? as usize != maps.len() {
            return Err(Malformed("it needs one list of reducers for each map"));
        }
        let mut blocks = Vec::new();
        for map in maps {
            let numbers_per_block = if is_batch { 2 } else { 1 };
            let reducers = self.list((MAX_BLOCKS - blocks.len()) * numbers_per_block, Self::natural)?;
            if reducers.len() % numbers_per_block != 0 {
                return Err(NOT_A_BLOCK);
            }
            for range in reducers.chunks(numbers_per_block) {
                blocks.push(Block::Map(MapBlock::new(shuffle, map, range[0], range.get(1).copied())?));
            }
        }
        Ok(Call::Open { executor, blocks })
    }

    fn folders(&mut self) -> Read<Call<'a>> {
        let mut executors = self.list(MAX_EXECUTORS, Self::name)?;
        // The reply is a map, and repeats would let a short request cause a very long one.
        executors.sort_unstable();
        executors.dedup();
        Ok(Call::Folders { executors })
    }

    fn remove(&mut self) -> Read<Call<'a>> {
        Ok(Call::Remove { executor: self.name()?, names: self.list(MAX_BLOCKS, Self::name)? })
    }

    fn diagnose(&mut self) -> Read<Call<'a>> {
        let executor = self.name()?;
        let block = MapBlock::new(self.natural()?, self.long()?, self.natural()?, None)?;
        Ok(Call::Diagnose { executor, block, checksum: self.long()?, algorithm: self.name()? })
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    fn byte(&mut self) -> Read<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn int(&mut self) -> Read<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn long(&mut self) -> Read<i64> {
        self.array().map(i64::from_be_bytes)
    }

    fn natural(&mut self) -> Read<u32> {
        self.int()?.try_into().map_err(|_| Malformed("a number in it is negative"))
    }

    fn count(&mut self, limit: usize) -> Read<usize> {
        Some(self.natural()? as usize).filter(|&count| count <= limit).ok_or(TOO_MANY)
    }

    fn bytes(&mut self, limit: usize) -> Read<&'a [u8]> {
        let length = self.count(limit)?;
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    fn text(&mut self) -> Read<&'a str> {
        str::from_utf8(self.bytes(MAX_TEXT_BYTES)?).map_err(|_| Malformed("a string in it is not UTF-8"))
    }

    /// An id, or the name of a file.
    fn name(&mut self) -> Read<&'a str> {
        let name = self.text()?;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !is_plain || name.starts_with('.') || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Malformed("a name in it must be 1 to 255 letters, digits, `_`, `-` or inner dots"));
        }
        Ok(name)
    }

    /// The list grows only as its items are read, so a false count takes no memory.
    fn list<T>(&mut self, limit: usize, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        (0..self.count(limit)?).map(|_| item(self)).collect()
    }
}

/// The fields of a frame or of a message.
pub(super) struct Writer(pub(super) Vec<u8>);

impl Writer {
    pub(super) fn of_kind(kind: u8) -> Self {
        Self(vec![kind])
    }

    pub(super) fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub(super) fn long(self, number: i64) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub(super) fn count(self, number: usize) -> Self {
        self.raw(&(number as u32).to_be_bytes())
    }

    pub(super) fn bytes(self, bytes: &[u8]) -> Self {
        self.count(bytes.len()).raw(bytes)
    }

    pub(super) fn texts(self, texts: &[impl AsRef<str>]) -> Self {
        texts.iter().fold(self.count(texts.len()), |writer, text| writer.bytes(text.as_ref().as_bytes()))
    }

    pub(super) fn chunk(self, id: ChunkId) -> Self {
        self.long(id.stream).raw(&id.index.to_be_bytes())
    }

    /// The start of a frame, of which `following` more bytes are sent apart.
    pub(super) fn frame(self, following: u64) -> Vec<u8> {
        let length = LENGTH_BYTES + self.0.len() as u64 + following;
        [&length.to_be_bytes()[..], &self.0].concat()
    }
}

/// The types of the frames that the service sends.
pub(super) mod frame_type {
    pub(in crate::spark) const CHUNK: u8 = 1;
    pub(in crate::spark) const CHUNK_FAILURE: u8 = 2;
    pub(in crate::spark) const RPC_REPLY: u8 = 4;
    pub(in crate::spark) const RPC_FAILURE: u8 = 5;
    pub(in crate::spark) const STREAM: u8 = 7;
    pub(in crate::spark) const STREAM_FAILURE: u8 = 8;
}

/// The kinds of the messages that the service sends.
pub(super) mod reply_kind {
    pub(in crate::spark) const STREAM_HANDLE: u8 = 3;
    pub(in crate::spark) const REMOVED: u8 = 8;
    pub(in crate::spark) const FOLDERS: u8 = 11;
    pub(in crate::spark) const CAUSE: u8 = 17;
}
