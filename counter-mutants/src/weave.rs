//! Puts many mutants into one source file, each behind a switch, so that one build serves them all.

use std::ops::Range;

use anyhow::Result;
use syn::{
    spanned::Spanned,
    visit::{self, Visit},
};

/// Goes into the root of each crate. With no mutant chosen, it notes the switches that a test reaches.
pub const SWITCH: &str = include_str!("switch.rs");

/// A mutant, in the bytes of its file.
pub struct Change<'a> {
    pub id: u32,
    pub bytes: Range<usize>,
    pub replacement: &'a str,
}

/// Where a mutant is in the woven text.
pub struct Strand {
    pub id: u32,
    /// The changed copy of its block.
    pub copy: Range<usize>,
    /// That, the switch and the original.
    pub whole: Range<usize>,
}

pub struct Woven {
    pub text: String,
    /// A change that no switch can choose has none.
    pub strands: Vec<Strand>,
}

/// Turns the innermost block around each change into `{ if on { changed } else { original } }`.
pub fn weave(source: &str, changes: &[Change]) -> Result<Woven> {
    let mut blocks = Blocks::default();
    blocks.visit_file(&syn::parse_file(source)?);
    let mut cuts = Vec::new();
    for change in changes {
        if let Some(block) = blocks.around(&change.bytes) {
            // Sorted, ends come before starts, outer blocks start first, and inner ones end first.
            cuts.push(((block.start, true, !block.end, change.id), block, change));
            cuts.push(((block.end, false, !block.start, !change.id), block, change));
        }
    }
    cuts.sort_by_key(|(order, ..)| *order);

    let (mut text, mut strands, mut open) = (String::new(), Vec::new(), Vec::new());
    let mut copied = 0;
    for ((at, is_start, ..), block, change) in cuts {
        text += &source[copied..at];
        copied = at;
        if is_start {
            let start = text.len();
            text += &format!("{{ if crate::is_mutant({}) {{ ", change.id);
            let copy = text.len();
            text += &source[block.start..change.bytes.start];
            text += change.replacement;
            text += &source[change.bytes.end..block.end];
            open.push((start, copy..text.len()));
            text += " } else { ";
        } else if let Some((start, copy)) = open.pop() {
            text += " } }";
            let (id, whole) = (change.id, start..text.len());
            strands.push(Strand { id, copy, whole });
        }
    }
    text += &source[copied..];
    Ok(Woven { text, strands })
}

#[derive(Default)]
struct Blocks {
    /// Blocks with their braces, and the bodies of closures.
    all: Vec<Range<usize>>,
    /// What the compiler may evaluate, where a switch cannot be read.
    constant: Vec<Range<usize>>,
    /// The bodies of functions that return `impl Trait`, whose two copies would differ in type.
    opaque: Vec<Range<usize>>,
}

impl Blocks {
    fn around(&self, bytes: &Range<usize>) -> Option<&Range<usize>> {
        let contains = |it: &&Range<usize>| it.start <= bytes.start && bytes.end <= it.end;
        let block = self.all.iter().filter(contains).min_by_key(|it| it.len())?;
        let is_constant = self.constant.iter().any(|it| contains(&it));
        (!is_constant && !self.opaque.contains(block)).then_some(block)
    }

    fn note_function(&mut self, signature: &syn::Signature, body: &syn::Block) {
        let body = body.span().byte_range();
        if signature.constness.is_some() {
            self.constant.push(body);
        } else if let syn::ReturnType::Type(_, returned) = &signature.output
            && matches!(**returned, syn::Type::ImplTrait(_))
        {
            self.opaque.push(body);
        }
    }
}

impl Visit<'_> for Blocks {
    fn visit_block(&mut self, block: &syn::Block) {
        self.all.push(block.span().byte_range());
        visit::visit_block(self, block);
    }

    fn visit_expr_closure(&mut self, closure: &syn::ExprClosure) {
        self.all.push(closure.body.span().byte_range());
        visit::visit_expr_closure(self, closure);
    }

    fn visit_item_const(&mut self, item: &syn::ItemConst) {
        self.constant.push(item.span().byte_range());
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.note_function(&item.sig, &item.block);
        visit::visit_item_fn(self, item);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.note_function(&item.sig, &item.block);
        visit::visit_impl_item_fn(self, item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn woven(source: &str, changes: &[(&str, &'static str)]) -> Woven {
        let change = |(id, (old, replacement)): (u32, &(&str, &'static str))| {
            let start = source.find(old).unwrap();
            let bytes = start..start + old.len();
            Change {
                id,
                bytes,
                replacement,
            }
        };
        weave(source, &Vec::from_iter((1..).zip(changes).map(change))).unwrap()
    }

    #[test]
    fn each_copy_has_its_own_change_and_no_other() {
        let source = "/* é */ fn f() -> bool { g(|a| a + 1) < 2 * 3 }";
        let Woven { text, strands } = woven(source, &[("+", "-"), ("<", ">"), ("* 3", "/ 3")]);
        syn::parse_file(&text).unwrap();
        let copies = Vec::from_iter(strands.iter().map(|it| (it.id, &text[it.copy.clone()])));
        let expected = [
            (1, "a - 1"),
            (3, "{ g(|a| a + 1) < 2 / 3 }"),
            (2, "{ g(|a| a + 1) > 2 * 3 }"),
        ];
        assert_eq!(copies, expected);
        assert_eq!(
            &text[strands[0].whole.clone()],
            "{ if crate::is_mutant(1) { a - 1 } else { a + 1 } }"
        );
    }

    #[test]
    fn what_no_switch_can_choose_is_left_alone() {
        let source =
            "const A: u8 = 1 + 1; const fn f() -> u8 { 2 * 2 } fn g() -> impl Copy { 3 - 3 }";
        let Woven { text, strands } = woven(source, &[("+", "-"), ("*", "/"), ("- 3", "+ 3")]);
        assert_eq!((&*text, strands.len()), (source, 0));
    }
}
