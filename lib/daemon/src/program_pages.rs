//! Lets go of the pages of the executable file that a daemon needed only in order to start.
//!
//! Starting reads the relocations, and runs code from all over a large program. Linux keeps each of those pages mapped,
//! with its neighbours, and counts them as the process's memory although an idle daemon never uses them again.

use std::ffi::{c_int, c_void};

use libc::{MADV_DONTNEED, PF_W, PT_LOAD, dl_phdr_info};

/// Unmaps the program's read-only pages. They stay in the page cache, from which those that are used come back.
#[expect(unsafe_code, reason = "neither dl_iterate_phdr(3) nor madvise(2) has a safe wrapper")]
pub fn unmap_program_pages() {
    unsafe extern "C" fn unmap(program: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description that is valid during this call, with this many headers.
        let (base, headers) = unsafe {
            let program = &*program;
            (
                program.dlpi_addr as usize,
                std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into()),
            )
        };
        let page = rustix::param::page_size();
        for segment in headers.iter().filter(|header| header.p_type == PT_LOAD && header.p_flags & PF_W == 0)
        {
            let start = base + segment.p_vaddr as usize;
            let whole_pages = start.next_multiple_of(page)..(start + segment.p_filesz as usize) / page * page;
            // SAFETY: nothing has written to these pages, so the file has the same bytes.
            unsafe { libc::madvise(whole_pages.start as _, whole_pages.len(), MADV_DONTNEED) };
        }
        // The program comes first, and this ends the walk before its libraries.
        1
    }
    // SAFETY: `unmap` has the signature that the loader expects, and does not unwind.
    unsafe { libc::dl_iterate_phdr(Some(unmap), std::ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    static CONSTANT: [u8; 8 * MIB] = [7; 8 * MIB];

    fn mapped_file_bytes() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("RssFile:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    }

    #[test]
    fn pages_leave_the_process_and_come_back_unchanged() {
        let is_whole = || std::hint::black_box(&CONSTANT).iter().step_by(1024).all(|byte| *byte == 7);
        assert!(is_whole());
        let before = mapped_file_bytes();
        unmap_program_pages();
        assert!(mapped_file_bytes() + 4 * MIB < before);
        assert!(is_whole());
    }
}
