//! Steps in sequence, with their policies.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::bounds::{CalledBy, Emittable, LastStep, TakesPolicy};
use super::plan::{EmitPlan, Input, NodeKind, OutputSlot, SendPlan, Sequence, StepPlan, mapped};
use super::values::{Cons, Has, List, Nil, Values};
use super::{CircuitBreaker, Concurrency, FlowDefinition, Retry, Timeout};
use crate::capability::SafeToRepeat;
use crate::capability::erased::{Action, Described};
use crate::capability::{Step, TwoPhaseSink};
use crate::data::{Same, Schema, written_schema_of};
use crate::event::{Published, to_json};

/// A flow being declared. `L` lists the values so far, `P` says who starts it, and `S` is the last step.
#[must_use = "end the flow with `.returns()` or `.done()`"]
pub struct Builder<L, P, S = NoStep> {
    pub(super) body: Sequence,
    types: PhantomData<fn(L, P, S)>,
}

/// The parameter of a `#[flow]` function: a flow that has only its input, an `I`.
pub type Start<I> = Builder<Cons<I, Nil>, ByCaller>;

/// The result of a `#[flow]` function: a whole flow that returns an `O`.
pub struct Flow<O> {
    pub(super) body: Sequence,
    output: PhantomData<fn() -> O>,
}

pub struct NoStep;
#[doc(hidden)]
pub struct ByCaller;
#[doc(hidden)]
pub struct ByWindow;

/// Lets `#[flow]` turn the `Start<I>` that the user wrote into the builder of its profile.
#[doc(hidden)]
pub trait OpenedBy<P> {
    type Builder: Default;
}

impl<L, P> OpenedBy<P> for Builder<L, ByCaller> {
    type Builder = Builder<L, P>;
}

impl<L, P> Default for Builder<L, P> {
    fn default() -> Self {
        Self {
            body: Sequence::default(),
            types: PhantomData,
        }
    }
}

thread_local! {
    /// The subflows being expanded, to catch one that calls itself.
    static EXPANDING: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

impl<L: List, P, S> Builder<L, P, S> {
    pub(super) fn then<L2, S2>(mut self, name: &str, kind: NodeKind) -> Builder<L2, P, S2> {
        self.body.push(name, kind);
        Builder {
            body: self.body,
            types: PhantomData,
        }
    }

    fn then_step<C: Step, L2>(
        self,
        input: Input,
        destination: OutputSlot,
    ) -> Builder<L2, P, C::Itself> {
        self.then(
            &C::info().id,
            NodeKind::Step(
                Box::new(StepPlan::new(Action::step::<C>(), input)),
                destination,
            ),
        )
    }

    fn then_sink<C: TwoPhaseSink>(self, input: Input) -> Builder<L, P, C::Itself> {
        let mut prepare = StepPlan::new(Action::prepare::<C>(), input);
        prepare.compensation = Some((Action::recover::<C>(), Input::Slot(0)));
        let commit = StepPlan::new(Action::commit::<C>(), Input::Previous);
        let id = C::info().id;
        self.then::<L, C>(
            &format!("{id}:stage"),
            NodeKind::Step(Box::new(prepare), OutputSlot::Nowhere),
        )
        .then(
            &format!("{id}:commit"),
            NodeKind::Step(Box::new(commit), OutputSlot::Nowhere),
        )
    }

    fn then_subflow<F: FlowDefinition>(self, input: Input) -> Builder<Cons<F::Output, L>, P> {
        if EXPANDING.with_borrow(|flows| flows.contains(&F::ID)) {
            return self.then(
                F::ID,
                NodeKind::Mistake(format!(
                    "the subflow `{}` calls itself; use `.for_each`",
                    F::ID
                )),
            );
        }
        EXPANDING.with_borrow_mut(|flows| flows.push(F::ID));
        let plan = F::plan();
        EXPANDING.with_borrow_mut(Vec::pop);
        self.then(F::ID, NodeKind::Subflow(input, Box::new(plan)))
    }

    /// Changes the last step, or both halves of the last sink.
    fn amend(mut self, mut change: impl FnMut(&mut StepPlan)) -> Self {
        for node in self.body.nodes.iter_mut().rev() {
            let NodeKind::Step(step, _) = &mut node.kind else {
                break;
            };
            change(step);
            if !step.commits_sink() {
                break;
            }
        }
        self
    }

    /// Runs `C` on an input that `map` builds from earlier values.
    pub fn step_with<C: Step>(
        self,
        map: fn(&Values<'_, L>) -> C::Input,
    ) -> Builder<Cons<C::Output, L>, P, C::Itself>
    where
        C::Input: Described,
        C::Itself: CalledBy<P>,
    {
        self.then_step::<C, _>(mapped(map), OutputSlot::NewSlot)
    }

    /// Writes what `map` builds through the two-phase sink `C`.
    pub fn sink_with<C: TwoPhaseSink>(
        self,
        map: fn(&Values<'_, L>) -> C::Input,
    ) -> Builder<L, P, C::Itself>
    where
        C::Input: Described,
        C::Itself: CalledBy<P>,
    {
        self.then_sink::<C>(mapped(map))
    }

    /// Runs the flow `F` inside this one, on an input that `map` builds.
    pub fn subflow_with<F: FlowDefinition>(
        self,
        map: fn(&Values<'_, L>) -> F::Input,
    ) -> Builder<Cons<F::Output, L>, P> {
        self.then_subflow::<F>(mapped(map))
    }

    /// Writes the event that `map` builds to the outbox, from which it is relayed to its stream.
    pub fn emit<E: Published + Emittable>(self, map: fn(&Values<'_, L>) -> E) -> Builder<L, P> {
        let emit = EmitPlan {
            reads_outputs: L::has_outputs(),
            ..EmitPlan::of(move |slots| map(&Values::new(slots)))
        };
        self.then(&format!("emit:{}", E::NAME), NodeKind::Emit(emit))
    }

    /// Writes the rows that `map` builds to the outbox, from which they go to the host's sink of this name.
    ///
    /// ```
    /// # use flowx::prelude::*;
    /// #[flow("greetings", version = "1.0.0", profile = Durable)]
    /// fn greet(flow: Start<String>) -> Flow<()> {
    ///     flow.send("names", |values| [values.get::<String>().clone()]).done()
    /// }
    /// ```
    pub fn send<Rows>(self, sink: &'static str, map: fn(&Values<'_, L>) -> Rows) -> Builder<L, P>
    where
        Rows: IntoIterator<Item: Emittable> + 'static,
    {
        let name = format!("send:{sink}");
        if let Err(error) = flowx_spec::check_connection(sink) {
            return self.then(
                &name,
                NodeKind::Mistake(format!("a sink is named as a connection is: {error}")),
            );
        }
        let rows = move |slots: &[_]| {
            map(&Values::new(slots))
                .into_iter()
                .map(|row| to_json(&row))
                .collect()
        };
        let send = SendPlan {
            sink: sink.into(),
            schema: Schema::Of(written_schema_of::<Rows::Item>),
            delivery: None,
            rows: Box::new(rows),
        };
        self.then(&name, NodeKind::Send(send))
    }

    /// Tries the last step again after a retryable error.
    pub fn retry(self, policy: Retry) -> Self
    where
        S: TakesPolicy + SafeToRepeat,
    {
        self.amend(|step| step.retry = Some(policy))
    }

    /// Limits how long one attempt at the last step may take.
    pub fn timeout(self, policy: Timeout) -> Self
    where
        S: TakesPolicy,
    {
        self.amend(|step| step.timeout = Some(policy))
    }

    /// Stops calling the last step while it keeps failing.
    pub fn circuit_breaker(self, policy: CircuitBreaker) -> Self
    where
        S: TakesPolicy,
    {
        self.amend(|step| step.breaker = Some(policy))
    }

    /// Limits how many attempts at the last step run at once.
    pub fn concurrency(self, policy: Concurrency) -> Self
    where
        S: TakesPolicy,
    {
        self.amend(|step| step.concurrency = Some(policy))
    }

    /// Runs `F`, once, in place of the last step when that has used up its attempts.
    pub fn fallback<F: Step>(self) -> Self
    where
        S: LastStep,
        F::Itself: CalledBy<P>,
        F::Input: Same<<S::Step as Step>::Input>,
        F::Output: Same<<S::Step as Step>::Output>,
    {
        self.amend(|step| step.fallback = Some(Action::step::<F>()))
    }

    /// Undoes the last step with `C` if a later one fails for good. `map` builds `C`'s input.
    pub fn compensate_with<C: Step>(self, map: fn(&Values<'_, L>) -> C::Input) -> Self
    where
        S: LastStep,
        C::Input: Described,
        C::Itself: CalledBy<P>,
    {
        self.amend(|step| step.compensation = Some((Action::step::<C>(), mapped(map))))
    }

    /// Ends a flow that returns nothing.
    pub fn done(self) -> Flow<()> {
        Flow {
            body: self.body,
            output: PhantomData,
        }
    }
}

/// The builder's methods that find their input by its type. `Index` is inferred.
pub trait Steps<L, P, S, Index> {
    /// Runs `C` on the earlier value that has its input type, and keeps its output.
    fn step<C: Step>(self) -> Builder<Cons<C::Output, L>, P, C::Itself>
    where
        L: Has<C::Input, Index>,
        C::Itself: CalledBy<P>;

    /// Runs `C`, a step from `T` to `T`, and replaces the earlier `T` with its output.
    fn update<C: Step>(self) -> Builder<L, P, C::Itself>
    where
        L: Has<C::Input, Index>,
        C::Output: Same<C::Input>,
        C::Itself: CalledBy<P>;

    /// Writes the earlier value that has its input type through the two-phase sink `C`.
    fn sink<C: TwoPhaseSink>(self) -> Builder<L, P, C::Itself>
    where
        L: Has<C::Input, Index>,
        C::Itself: CalledBy<P>;

    /// Runs the flow `F` inside this one. Its steps share this instance's journal, deadline and compensation.
    fn subflow<F: FlowDefinition>(self) -> Builder<Cons<F::Output, L>, P>
    where
        L: Has<F::Input, Index>;

    /// Undoes the last step with `C` if a later one fails for good. `C` may take that step's output.
    fn compensate<C: Step>(self) -> Self
    where
        S: LastStep,
        L: Has<C::Input, Index>,
        C::Itself: CalledBy<P>;
}

impl<L: List, P, S, Index> Steps<L, P, S, Index> for Builder<L, P, S> {
    fn step<C: Step>(self) -> Builder<Cons<C::Output, L>, P, C::Itself>
    where
        L: Has<C::Input, Index>,
    {
        self.then_step::<C, _>(Input::Slot(L::SLOT), OutputSlot::NewSlot)
    }

    fn update<C: Step>(self) -> Builder<L, P, C::Itself>
    where
        L: Has<C::Input, Index>,
    {
        self.then_step::<C, _>(Input::Slot(L::SLOT), OutputSlot::Slot(L::SLOT))
    }

    fn sink<C: TwoPhaseSink>(self) -> Builder<L, P, C::Itself>
    where
        L: Has<C::Input, Index>,
    {
        self.then_sink::<C>(Input::Slot(L::SLOT))
    }

    fn subflow<F: FlowDefinition>(self) -> Builder<Cons<F::Output, L>, P>
    where
        L: Has<F::Input, Index>,
    {
        self.then_subflow::<F>(Input::Slot(L::SLOT))
    }

    fn compensate<C: Step>(self) -> Self
    where
        L: Has<C::Input, Index>,
    {
        self.amend(|step| step.compensation = Some((Action::step::<C>(), Input::Slot(L::SLOT))))
    }
}

/// Ends a flow. `Index` is inferred.
pub trait Returns<L, Index> {
    /// Returns the value that has the flow's output type.
    fn returns<O>(self) -> Flow<O>
    where
        L: Has<O, Index>;
}

impl<L, P, S, Index> Returns<L, Index> for Builder<L, P, S> {
    fn returns<O>(mut self) -> Flow<O>
    where
        L: Has<O, Index>,
    {
        self.body.result = Some(L::SLOT);
        Flow {
            body: self.body,
            output: PhantomData,
        }
    }
}
