//! Heapsort. The standard library's sort takes up to 6 KiB of flash for each type and key, and what is
//! sorted here is at most one word for each rank.

/// Sorts by a key, in linear time if the items are in order already. Equal items may change places.
pub fn sort_by_key(items: &mut [u32], key: &dyn Fn(u32) -> u64) {
    if items.windows(2).all(|pair| key(pair[0]) <= key(pair[1])) {
        return;
    }
    for root in (0..items.len() / 2).rev() {
        sift_down(items, root, key);
    }
    for end in (1..items.len()).rev() {
        items.swap(0, end);
        sift_down(&mut items[..end], 0, key);
    }
}

fn sift_down(heap: &mut [u32], mut parent: usize, key: &dyn Fn(u32) -> u64) {
    while let Some(&left) = heap.get(2 * parent + 1) {
        let right_is_larger = heap.get(2 * parent + 2).is_some_and(|&right| key(right) > key(left));
        let child = 2 * parent + 1 + usize::from(right_is_larger);
        if key(heap[parent]) >= key(heap[child]) {
            return;
        }
        heap.swap(parent, child);
        parent = child;
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    #[test]
    fn it_agrees_with_the_standard_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..200).chain([0, 1, 2, 3].repeat(20)) {
            let mut items: Vec<u32> = (0..len).map(|_| random.u32(..100)).collect();
            let mut expected = items.clone();
            expected.sort_by_key(|&item| !item);
            super::sort_by_key(&mut items, &|item| (!item).into());
            assert_eq!(items, expected);
        }
    }
}
