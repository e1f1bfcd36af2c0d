//! Finds an offer among the ELF notes of the program and its libraries.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr, slice};

/// A note's owner and type. Its content is the distance from itself to a [`Lookup`], in 32 bits.
pub const OWNER: &[u8] = b"Dunlin\0";
pub const STANDARD_ABI: u32 = 1;

/// Gives the address of the call with this name, or null.
pub type Lookup = unsafe extern "C" fn(name: *const c_char) -> *mut c_void;

/// The contents of the first offer among a segment's notes.
fn offer_among(mut notes: &[u8], alignment: usize) -> Option<&[u8; 4]> {
    loop {
        let (header, _) = notes.split_first_chunk::<12>()?;
        let [owner_bytes, content_bytes, kind] =
            [0, 1, 2].map(|index| u32::from_ne_bytes(header.as_chunks().0[index]) as usize);
        let content = (header.len() + owner_bytes).next_multiple_of(alignment);
        if kind == STANDARD_ABI as usize && notes[header.len()..].get(..owner_bytes)? == OWNER {
            return notes.get(content..content + content_bytes)?.try_into().ok();
        }
        notes = notes.get((content + content_bytes).next_multiple_of(alignment)..)?;
    }
}

#[derive(Default)]
struct Search {
    is_past_program: bool,
    /// An offer, and the path of its library unless it is the program's own.
    found: Option<(Lookup, Option<Box<CStr>>)>,
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that it keeps loaded meanwhile, and passes on what `first_offer` gave it.
    let (object, search) = unsafe { (&*object, &mut *search.cast::<Search>()) };
    // SAFETY: so many headers are mapped there.
    let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let is_library = mem::replace(&mut search.is_past_program, true);
    let is_readable = |start, bytes| {
        let mut loaded =
            segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_R != 0);
        loaded.any(|it| it.p_vaddr <= start && start + bytes <= it.p_vaddr + it.p_memsz)
    };
    let mut notes =
        segments.iter().filter(|it| it.p_type == libc::PT_NOTE && is_readable(it.p_vaddr, it.p_memsz));
    search.found = notes.find_map(|segment| {
        let start = ptr::with_exposed_provenance(object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize);
        // SAFETY: the notes lie in a segment that is mapped for reading, and nothing writes to them.
        let notes = unsafe { slice::from_raw_parts(start, segment.p_memsz as usize) };
        let distance = offer_among(notes, (segment.p_align as usize).max(4))?;
        let address = distance.as_ptr().wrapping_offset(i32::from_ne_bytes(*distance) as isize);
        // SAFETY: only `offer` makes such a note, and it leads to a `Lookup`. A library's name is a string.
        unsafe {
            let path = is_library.then(|| CStr::from_ptr(object.dlpi_name).into());
            Some((mem::transmute::<*const u8, Lookup>(address), path))
        }
    });
    search.found.is_some().into()
}

/// The offer that was loaded first. Its library then stays loaded for good.
pub fn first_offer() -> Option<Lookup> {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let mut search = Search::default();
    // SAFETY: `visit` takes a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    let (lookup, path) = search.found?;
    let Some(path) = path else { return Some(lookup) };
    // To call `dlopen` directly would draw a warning from every static link. It also waits for a thread that is
    // still loading the library.
    // SAFETY: that is its type, and it loads nothing new.
    let library = unsafe {
        let open =
            mem::transmute::<*mut c_void, Option<Open>>(libc::dlsym(libc::RTLD_DEFAULT, c"dlopen".as_ptr()));
        open?(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
    };
    (!library.is_null()).then_some(lookup)
}

#[test]
fn an_offer_is_found_behind_other_notes_and_never_beyond_the_end() {
    let note = |owner: &[u8], kind: u32, content: &[u8], alignment: usize| {
        let mut note = [owner.len() as u32, content.len() as u32, kind].map(u32::to_ne_bytes).concat();
        for part in [owner, content] {
            note.extend(part);
            note.resize(note.len().next_multiple_of(alignment), 0);
        }
        note
    };
    for alignment in [4, 8] {
        let others =
            [note(b"GNU\0", STANDARD_ABI, &[7; 17], alignment), note(OWNER, 9, b"next", alignment)].concat();
        let notes = [others.clone(), note(OWNER, STANDARD_ABI, b"ours", alignment)].concat();
        assert_eq!(offer_among(&notes, alignment), Some(b"ours"));
        assert!((0..others.len() + 24).all(|length| offer_among(&notes[..length], alignment).is_none()));
    }
}
