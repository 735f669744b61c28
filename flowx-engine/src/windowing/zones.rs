//! The calendars of the zones that a trigger's records name.

use flowx_spec::{Shape, Zone};
use foldhash::HashMap;

use super::grid::Grid;

/// There are about 600 zones, but records may spell them in many ways. Beyond this, calendars are made afresh.
const MAX_KEPT: usize = 4_096;

pub(super) struct Zones {
    shape: Shape,
    /// The name of the zone whose grid is in use.
    present: Option<String>,
    others: HashMap<String, Grid>,
}

impl Zones {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            present: None,
            others: HashMap::default(),
        }
    }

    /// Puts the grid of the zone with this name in `grid`. Returns `false` if there is no such zone.
    pub fn enter(&mut self, name: &str, grid: &mut Grid) -> bool {
        if self.present.as_deref() == Some(name) {
            return true;
        }
        let made = || {
            Some((
                name.to_owned(),
                Grid::of(self.shape.in_zone(Zone::parse(name).ok()?))?,
            ))
        };
        let Some((name, entered)) = self.others.remove_entry(name).or_else(made) else {
            return false;
        };
        if self.others.len() >= MAX_KEPT {
            self.others.clear();
        }
        let left = std::mem::replace(grid, entered);
        self.others
            .extend(self.present.replace(name).map(|name| (name, left)));
        true
    }
}
