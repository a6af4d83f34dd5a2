//! The recipes that were used last.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ruda_core::{Device, Result};
use ruda_cpu::PerProcess;
use ruda_tensor::Stream;

use crate::recipe::{Key, Recipe};

const MOST_RECIPES: usize = 64;
/// The newest recipe stays even if it is larger.
const MOST_BYTES: usize = 256 << 20;

/// The newest is last.
type Recipes = Vec<(Key, Arc<Recipe>)>;

fn recipes() -> MutexGuard<'static, Recipes> {
    static RECIPES: PerProcess<Mutex<Recipes>> = PerProcess::new();
    RECIPES.get().lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes(recipes: &Recipes) -> usize {
    recipes.iter().map(|entry| entry.1.bytes()).sum()
}

pub(crate) fn recipe(key: Key) -> Result<Arc<Recipe>> {
    {
        let mut recipes = recipes();
        if let Some(place) = recipes.iter().rposition(|entry| entry.0 == key) {
            recipes[place..].rotate_left(1);
            return Ok(recipes[recipes.len() - 1].1.clone());
        }
    }
    // The tables outlive the call, so they cannot come from its stream's allocator.
    let (host, device) = (Stream::default_of(Device::Cpu)?, Stream::default_of(key.device)?);
    let (recipe, mut recipes) = (Arc::new(host.scope(|| device.scope(|| Recipe::new(key)))?), recipes());
    recipes.push((key, recipe.clone()));
    while recipes.len() > MOST_RECIPES || (recipes.len() > 1 && bytes(&recipes) > MOST_BYTES) {
        recipes.remove(0);
    }
    Ok(recipe)
}

/// How many lengths' tables are cached, and about how many bytes they take.
pub fn cache_info() -> [usize; 2] {
    let recipes = recipes();
    [recipes.len(), bytes(&recipes)]
}

/// Forgets the cached tables. A plan keeps its own.
pub fn clear_cache() {
    recipes().clear();
}
