//! Conditions, parallel branches and loops.
//!
//! A branch is a closure from a builder to a builder. It sees the values produced before it, and
//! its own value is the newest one at its end.

#![allow(
    clippy::type_complexity,
    reason = "an alias would hide what a branch's closure takes"
)]

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;

use super::bounds::{CalledBy, YesOrNo};
use super::builder::Builder;
use super::plan::{Choice, ForEach, Input, NodeKind, Sequence, StepPlan};
use super::values::{Cons, Has, List, Values};
use crate::capability::Pure;
use crate::capability::Step;
use crate::capability::erased::{Action, Described};
use crate::data::{Same, Value};

/// A finished branch.
#[diagnostic::on_unimplemented(
    message = "FLOWX1036: a branch ends with its last step, not with `{Self}`",
    label = "this closure must return the builder",
    note = "remove `.done()`, `.returns()` or the `;` from its end, as in `|then| then.step::<Notify>()`"
)]
pub trait Branch {
    type Value: Send + Sync + 'static;

    fn into_sequence(self) -> Sequence;
}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static, L: List, P, S> Branch for Builder<Cons<T, L>, P, S> {
    type Value = T;

    fn into_sequence(self) -> Sequence {
        Sequence {
            result: Some(L::LEN),
            ..self.body
        }
    }
}

fn declare<L, P, B: Branch>(branch: fn(Builder<L, P>) -> B) -> Sequence {
    branch(Builder::default()).into_sequence()
}

/// A case as a segment of a path: its JSON, without the quotes of a plain word.
fn label_of<T: Serialize>(case: &T) -> Option<String> {
    let json = serde_json::to_string(case).ok()?;
    let word = json.trim_matches('"');
    let plain = !word.is_empty()
        && word != Choice::OTHERWISE
        && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    Some(if plain {
        word.to_owned()
    } else {
        json.replace('/', "\\u002f")
    })
}

fn choice<C: Step<Output: Serialize>>(slot: usize, arms: Vec<(String, Sequence)>) -> NodeKind {
    if let Some(label) = repeated(arms.iter().map(|(label, _)| label.clone())) {
        return NodeKind::Mistake(format!("the case {label} is listed twice; remove one"));
    }
    let selector = StepPlan::new(Action::step::<C>(), Input::Slot(slot));
    NodeKind::Choice(Box::new(Choice {
        selector,
        label: |value| label_of(value.downcast_ref::<C::Output>()?),
        arms,
    }))
}

fn repeated(mut names: impl Iterator<Item = String>) -> Option<String> {
    let mut seen = std::collections::BTreeSet::new();
    names.find(|name| !seen.insert(name.clone()))
}

/// The builder's methods that let a named condition choose a branch. `Index`, `A` and `B` are inferred.
///
/// A condition is a step with `effects = none`. Its answer is journaled, so a resumed instance
/// takes the same branch.
pub trait Branching<L, P, Index, A, B> {
    /// Runs `then` if `C` returns `true`. Values that the branch produces stay inside it.
    fn when<C: Step<Output: YesOrNo, Itself: Pure>>(
        self,
        then: fn(Builder<L, P>) -> A,
    ) -> Builder<L, P>
    where
        L: Has<C::Input, Index>,
        C::Itself: CalledBy<P>,
        A: Branch<Value = B>;

    /// Runs `then` if `C` returns `true` and `otherwise` if not, and keeps the value of the one that ran.
    fn either<C: Step<Output: YesOrNo, Itself: Pure>>(
        self,
        then: fn(Builder<L, P>) -> A,
        otherwise: fn(Builder<L, P>) -> B,
    ) -> Builder<Cons<A::Value, L>, P>
    where
        L: Has<C::Input, Index>,
        C::Itself: CalledBy<P>,
        A: Branch,
        B: Branch<Value: Same<A::Value>>;

    /// Runs the [case](Cases::case) that equals `C`'s output, and keeps its value.
    fn switch<C: Step<Output: Serialize + Same<A>, Itself: Pure>>(
        self,
        cases: fn(Cases<L, P, C::Output, B>) -> Cases<L, P, A, B>,
    ) -> Builder<Cons<B, L>, P>
    where
        L: Has<C::Input, Index>,
        C::Itself: CalledBy<P>;
}

impl<L: List, P, S, Index, A, B> Branching<L, P, Index, A, B> for Builder<L, P, S> {
    fn when<C: Step<Output: YesOrNo>>(self, then: fn(Builder<L, P>) -> A) -> Builder<L, P>
    where
        L: Has<C::Input, Index>,
        A: Branch,
    {
        let arms = vec![
            (
                "true".into(),
                Sequence {
                    result: None,
                    ..declare(then)
                },
            ),
            ("false".into(), Sequence::default()),
        ];
        self.then(&C::info().id, choice::<C>(L::SLOT, arms))
    }

    fn either<C: Step<Output: YesOrNo>>(
        self,
        then: fn(Builder<L, P>) -> A,
        otherwise: fn(Builder<L, P>) -> B,
    ) -> Builder<Cons<A::Value, L>, P>
    where
        L: Has<C::Input, Index>,
        A: Branch,
        B: Branch,
    {
        self.then(
            &C::info().id,
            choice::<C>(
                L::SLOT,
                vec![
                    ("true".into(), declare(then)),
                    ("false".into(), declare(otherwise)),
                ],
            ),
        )
    }

    fn switch<C: Step<Output: Serialize>>(
        self,
        cases: fn(Cases<L, P, C::Output, B>) -> Cases<L, P, A, B>,
    ) -> Builder<Cons<B, L>, P>
    where
        L: Has<C::Input, Index>,
    {
        self.then(
            &C::info().id,
            choice::<C>(
                L::SLOT,
                cases(Cases {
                    arms: Vec::new(),
                    types: PhantomData,
                })
                .arms,
            ),
        )
    }
}

/// The arms of a [`switch`](Branching::switch) on a `K`. Each ends with a `T`.
pub struct Cases<L, P, K, T> {
    arms: Vec<(String, Sequence)>,
    types: PhantomData<fn(L, P, K, T)>,
}

impl<L, P, K: Serialize, T> Cases<L, P, K, T> {
    /// Runs `branch` when the condition returns `case`.
    pub fn case<B: Branch<Value: Same<T>>>(
        mut self,
        case: K,
        branch: fn(Builder<L, P>) -> B,
    ) -> Self {
        self.arms
            .push((label_of(&case).unwrap_or_default(), declare(branch)));
        self
    }

    /// Runs `branch` when no case matches. Without this, that is a terminal error.
    pub fn otherwise<B: Branch<Value: Same<T>>>(mut self, branch: fn(Builder<L, P>) -> B) -> Self {
        self.arms.push((Choice::OTHERWISE.into(), declare(branch)));
        self
    }
}

/// The branches of a [`parallel`](Builder::parallel). Each starts from `L`, and adds its value to `Joined`.
pub struct Branches<L, P, Joined> {
    branches: Vec<Sequence>,
    types: PhantomData<fn(L, P, Joined)>,
}

impl<L, P, Joined> Branches<L, P, Joined> {
    /// Adds a branch.
    pub fn branch<B: Branch>(
        mut self,
        branch: fn(Builder<L, P>) -> B,
    ) -> Branches<L, P, Cons<B::Value, Joined>> {
        self.branches.push(declare(branch));
        Branches {
            branches: self.branches,
            types: PhantomData,
        }
    }
}

impl<L: List, P, S> Builder<L, P, S> {
    /// Runs branches at the same time, and keeps the value of each. If one fails, the others still finish.
    pub fn parallel<Joined>(
        self,
        branches: fn(Branches<L, P, L>) -> Branches<L, P, Joined>,
    ) -> Builder<Joined, P> {
        let branches = branches(Branches {
            branches: Vec::new(),
            types: PhantomData,
        })
        .branches;
        let with_nodes = branches.iter().filter(|branch| !branch.nodes.is_empty());
        let kind = match repeated(with_nodes.map(Sequence::title)) {
            Some(name) => NodeKind::Mistake(format!(
                "two parallel branches begin with `{name}`; use `.for_each`"
            )),
            None => NodeKind::Parallel(branches),
        };
        self.then("parallel", kind)
    }

    /// Runs `body` on each of `items`, `concurrency` at a time, and keeps a `Vec` of its values in item order.
    ///
    /// A loop takes at most 100,000 items. After one fails, no more start.
    pub fn for_each<T: Described + Send + Sync + 'static, B: Branch<Value: Clone>>(
        self,
        items: fn(&Values<'_, L>) -> Vec<T>,
        concurrency: usize,
        body: fn(Builder<Cons<T, L>, P>) -> B,
    ) -> Builder<Cons<Vec<B::Value>, L>, P> {
        let items = Box::new(move |slots: &[Value]| {
            items(&Values::new(slots))
                .into_iter()
                .map(|item| Arc::new(item) as Value)
                .collect()
        });
        let collect = |values: Vec<Value>| -> Value {
            let typed = values
                .into_iter()
                .filter_map(|value| value.downcast::<B::Value>().ok());
            Arc::new(typed.map(Arc::unwrap_or_clone).collect::<Vec<_>>())
        };
        let kind = match concurrency {
            0 => NodeKind::Mistake("`.for_each` has a concurrency of 0; give it at least 1".into()),
            _ => NodeKind::ForEach(ForEach {
                items,
                concurrency,
                body: declare(body),
                collect,
            }),
        };
        self.then("for_each", kind)
    }
}
