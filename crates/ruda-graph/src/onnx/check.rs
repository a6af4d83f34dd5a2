//! What can be found wrong with a model before its inputs' shapes are known.

use std::collections::{BTreeMap, HashSet};

use ruda_core::{Result, ensure, error};

use super::{
    Plugin, operators,
    syntax::{Attribute, Body, Kind, Program},
};

pub(super) fn check(program: &Program, plugins: &[Plugin]) -> Result<()> {
    let mut missing = BTreeMap::new();
    for body in program.functions.values().map(|function| &function.body).chain([&program.main]) {
        visit(body, HashSet::from([""]), &mut |kind| {
            let is_known = program.functions.contains_key(kind)
                || operators::has(kind)
                || plugins.iter().any(|own| own.takes(kind));
            if !is_known {
                *missing.entry(kind.clone()).or_insert(0) += 1;
            }
        })?;
    }
    let lines = missing.iter().map(|([domain, name, _], count): (&Kind, &usize)| {
        let domain = if domain.is_empty() { String::new() } else { format!(" of {domain}") };
        let command: String = name.chars().map(|own| if own.is_ascii_alphanumeric() { own } else { '_' }).collect();
        format!("\n  {name}{domain}, in {count} node(s): ruda op new {command}")
    });
    let lines = String::from_iter(lines);
    ensure!(
        lines.is_empty(),
        Unsupported,
        "it has operators that Ruda lacks. Start each with its command, and give it as a plugin:{lines}"
    );
    Ok(())
}

/// Also checks that each name has been given a value before it is read.
fn visit<'a>(body: &'a Body, mut names: HashSet<&'a str>, see: &mut impl FnMut(&Kind)) -> Result<()> {
    let undefined = |name| error!(Value, "it is damaged: {name:?} is read before anything gives it a value");
    names.extend(body.inputs.iter().chain(body.initializers.iter().map(|own| &own.0)).map(String::as_str));
    for node in &body.nodes {
        see(&node.kind);
        node.inputs.iter().find(|name| !names.contains(name.as_str())).map_or(Ok(()), |name| Err(undefined(name)))?;
        for (_, attribute) in &node.attributes {
            if let Attribute::Graph(inner) = attribute {
                visit(inner, names.clone(), see)?;
            }
        }
        names.extend(node.outputs.iter().map(String::as_str));
    }
    body.outputs.iter().find(|name| !names.contains(name.as_str())).map_or(Ok(()), |name| Err(undefined(name)))
}
