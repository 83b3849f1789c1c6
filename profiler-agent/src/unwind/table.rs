//! Builds and searches the table that `profiler_common::unwind::table` describes.

use anyhow::{Result, ensure};
use profiler_common::unwind::Rule;
use profiler_common::unwind::table::{
    HEADER_WORDS, MAX_SEARCH_STEPS, MAX_WORDS, PAGE_WORDS, Page, RULE_BITS, SPAN_BITS, Search,
    Words, rule_at,
};
use rustc_hash::FxHashMap;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct UnwindTable(Box<[u32]>);

impl UnwindTable {
    /// From (file offset, rule), in any order. Of two rows at one offset the later holds. Offsets beyond
    /// 4 GiB are left out.
    pub fn build(mut rows: Vec<(u64, Rule)>) -> Result<Self> {
        rows.retain(|(offset, _)| *offset <= u32::MAX.into());
        // A stable sort would take megabytes for a copy, so each key holds the row's position too.
        rows.iter_mut().zip(1..).for_each(|((key, _), position)| *key = *key << 32 | position);
        rows.push((0, Rule::GUESS));
        rows.sort_unstable_by_key(|(key, _)| *key);
        rows.iter_mut().for_each(|(key, _)| *key >>= 32);
        rows.dedup_by(|later, earlier| {
            let same_offset = later.0 == earlier.0;
            if same_offset {
                earlier.1 = later.1;
            }
            same_offset
        });
        rows.dedup_by_key(|(_, rule)| *rule);

        let mut words = vec![0; HEADER_WORDS as usize];
        let mut positions = FxHashMap::default();
        for (_, rule) in &rows {
            positions.entry(*rule).or_insert_with(|| {
                words.extend(bytemuck::cast::<Rule, [u32; 2]>(*rule));
                words.len() as u32 - 2
            });
        }
        ensure!(
            words.len() < 1 << RULE_BITS,
            "it has more than {} distinct unwind rules",
            1 << (RULE_BITS - 1)
        );

        let spans = rows.last().map_or(0, |(offset, _)| *offset as u32 >> SPAN_BITS) + 2;
        let first_row = words.len() + spans as usize + 1;
        ensure!(first_row + rows.len() <= MAX_WORDS, "it has more than {MAX_WORDS} unwind rows");
        (words[0], words[1]) = (words.len() as u32, spans);
        let rows_before =
            |span| rows.partition_point(|(offset, _)| *offset as u32 >> SPAN_BITS < span);
        words.extend((0..=spans).map(|span| (first_row + rows_before(span)) as u32));
        words.extend(
            rows.iter().map(|(offset, rule)| (*offset as u32) << RULE_BITS | positions[rule]),
        );
        Ok(Self(words.into()))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Shows `on_page` each page that the kernel would need for the same search. The table comes
    /// from a worker, so nothing in it is trusted.
    pub fn find(&self, file_offset: u32, on_page: &mut impl FnMut(u32)) -> Option<Rule> {
        let mut words = Watched { words: &self.0, on_page };
        let mut search = Search::begin(&mut words, file_offset)?;
        for _ in 0..MAX_SEARCH_STEPS {
            if !search.is_done() {
                search.narrow(&mut words)?;
            }
        }
        rule_at(search.rule_position(&mut words)?, &mut words)
    }

    pub fn page_count(&self) -> usize {
        self.0.len().div_ceil(PAGE_WORDS)
    }

    pub fn page(&self, number: u32) -> Page {
        let mut page = [0; PAGE_WORDS];
        let words = self.0.chunks(PAGE_WORDS).nth(number as usize).unwrap_or_default();
        page[..words.len()].copy_from_slice(words);
        page
    }
}

struct Watched<'a, F> {
    words: &'a [u32],
    on_page: &'a mut F,
}

impl<F: FnMut(u32)> Words for Watched<'_, F> {
    fn word(&mut self, position: u32) -> Option<u32> {
        let word = *self.words.get(position as usize)?;
        (self.on_page)(position / PAGE_WORDS as u32);
        Some(word)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_search_finds_the_last_row_at_or_before_the_offset(
            rows in prop::collection::vec((0..30_000u32, 1..6i32), 0..200),
            offsets in prop::collection::vec(0..50_000u32, 50),
        ) {
            let rows = Vec::from_iter(rows.iter().map(|(offset, words)| (*offset, Rule::after_pushing(8 * words))));
            let table = UnwindTable::build(rows.iter().map(|(offset, rule)| ((*offset).into(), *rule)).collect()).unwrap();
            for offset in rows.iter().map(|row| row.0).chain(offsets).chain([u32::MAX]) {
                let expected = rows.iter().filter(|row| row.0 <= offset).max_by_key(|row| row.0);
                prop_assert_eq!(table.find(offset, &mut |_| ()), Some(expected.map_or(Rule::GUESS, |row| row.1)));
            }
        }

        #[test]
        fn a_search_of_any_words_stays_inside_them(words in prop::collection::vec(0..80u32, 0..64), offset: u32) {
            let mut pages = Vec::new();
            UnwindTable(words.into()).find(offset, &mut |page| pages.push(page));
            prop_assert!(pages.iter().all(|page| *page == 0));
        }
    }

    #[test]
    fn a_span_with_a_row_for_every_byte_is_searched_to_the_end() {
        let rule = |offset: u32| Rule::after_pushing(offset as i32 % 64);
        let table = UnwindTable::build(
            (0..8192).map(|offset: u32| (offset.into(), rule(offset))).collect(),
        )
        .unwrap();
        assert!((0..8192).all(|offset| table.find(offset, &mut |_| ()) == Some(rule(offset))));
    }
}
