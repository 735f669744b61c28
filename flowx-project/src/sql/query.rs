//! A `SELECT` over the rows of a closed window.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::MemTable;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use flowx::StepError;
use flowx_spec::Code;
use futures_util::{FutureExt, TryStreamExt};

use super::{check_length, check_replays, session};
use crate::mistakes::Problem;
use crate::rows::{Cell, Cells, Column, Columns, batch_of, cells_of, rows_of};

/// What a query calls the window's rows.
const INPUT: &str = "input";

#[derive(Clone)]
pub(crate) struct Query {
    /// What it gives.
    pub columns: Columns,
    /// What it takes.
    pub input: Columns,
    pub canonical: String,
    /// The static tables that it reads.
    pub statics: Vec<String>,
    session: Arc<SessionState>,
    /// It reads an empty table, for which each run puts in the window's rows.
    plan: Arc<LogicalPlan>,
    memory: usize,
}

fn table(batch: RecordBatch) -> Result<Arc<MemTable>, DataFusionError> {
    MemTable::try_new(batch.schema(), vec![vec![batch]]).map(Arc::new)
}

fn forbidden(message: impl std::fmt::Display) -> Problem {
    Problem::new(Code::ForbiddenSql, message)
}

/// Planning is asynchronous for the sake of remote tables, and these are all in memory.
fn at_once<T>(planning: impl Future<Output = Result<T, DataFusionError>>) -> Result<T, Problem> {
    Ok(planning
        .now_or_never()
        .ok_or_else(|| forbidden("this query would wait for something outside the project"))??)
}

impl Query {
    /// Types `sql` over `input`. `static_table` gives a static table by its name.
    pub fn new(
        sql: &str,
        input: &Columns,
        memory: usize,
        static_table: impl Fn(&str) -> Option<RecordBatch>,
    ) -> Result<Self, Problem> {
        check_length(sql)?;
        let context = SessionContext::new_with_state(session());
        let session = context.state();
        let statement =
            session.sql_to_statement(sql, &session.config_options().sql_parser.dialect)?;
        let only_select = || forbidden("a query is one SELECT, and changes nothing");
        if !matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)))
        {
            return Err(only_select());
        }
        let no_rows = RecordBatch::new_empty(input.arrow());
        context.register_table(INPUT, table(no_rows.clone())?)?;
        let mut statics = Vec::new();
        for named in session
            .resolve_table_references(&statement)?
            .iter()
            .filter(|named| named.table() != INPUT)
        {
            let batch = static_table(named.table()).ok_or_else(|| {
                forbidden(format_args!("a query reads `input` and the project's static tables, and `{named}` is neither"))
            })?;
            context.register_table(named.clone(), table(batch)?)?;
            statics.push(named.table().to_owned());
        }

        let canonical = statement.to_string();
        if canonical.contains(" EXCEPT ALL ") || canonical.contains(" INTERSECT ALL ") {
            let message = "DataFusion would miscount repeated rows in `EXCEPT ALL` and `INTERSECT ALL`; leave out `ALL`, or count them with GROUP BY";
            return Err(Problem::new(Code::Expression, message));
        }
        let plan = at_once(session.statement_to_plan(statement))?;
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(|_| only_select())?;
        check_expressions(&plan)?;
        let plan = session.optimize(&plan)?;
        let fields = plan.schema().fields().iter();
        let columns = fields
            .map(|field| Column::holding(field.name(), field.data_type(), field.is_nullable()));
        let query = Self {
            columns: columns.collect::<Result<_, _>>()?,
            input: input.clone(),
            canonical,
            statics,
            session: Arc::new(session),
            plan: Arc::new(plan),
            memory,
        };
        // What DataFusion cannot execute shows only here.
        at_once(query.physical_plan(no_rows))?;
        Ok(query)
    }

    pub async fn run(&self, rows: Vec<Cells>) -> Result<Vec<Cells>, StepError> {
        let answer = self.answer(rows).await;
        answer.map_err(|error| {
            StepError::terminal(format!("the query fails: {}", cause_without_values(&error)))
        })
    }

    async fn answer(&self, rows: Vec<Cells>) -> Result<Vec<Cells>, DataFusionError> {
        let batch = batch_of(&self.input, &rows)?;
        drop(rows);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_limit(self.memory, 1.0)
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
            )
            .build_arc()?;
        let held = MemoryConsumer::new("the result").register(&runtime.memory_pool);
        let task = TaskContext::from(&*self.session).with_runtime(runtime);
        let mut batches = execute_stream(self.physical_plan(batch).await?, Arc::new(task))?;
        let mut answer = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let pairs = self.columns.iter().zip(batch.columns());
            let columns: Vec<_> = pairs
                .map(|(column, array)| cells_of(column.of, array))
                .collect::<Result<_, _>>()?;
            held.try_grow(columns.iter().flatten().map(bytes_of).sum())?;
            answer.extend(rows_of(columns, batch.num_rows()));
        }
        Ok(answer)
    }

    async fn physical_plan(
        &self,
        rows: RecordBatch,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let source = provider_as_source(table(rows)?);
        let plan =
            LogicalPlan::clone(&self.plan).transform_up_with_subqueries(|node| match node {
                LogicalPlan::TableScan(mut scan) if scan.table_name.table() == INPUT => {
                    scan.source = source.clone();
                    Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
                }
                other => Ok(Transformed::no(other)),
            })?;
        self.session
            .query_planner()
            .create_physical_plan(&plan.data, &*self.session)
            .await
    }
}

fn check_expressions(plan: &LogicalPlan) -> Result<(), Problem> {
    let mut outcome = Ok(());
    plan.apply_with_subqueries(|node| {
        outcome = node
            .expressions()
            .iter()
            .try_for_each(|expr| check_replays(expr, 0));
        Ok(if outcome.is_ok() {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    })?;
    outcome
}

fn bytes_of(cell: &Cell) -> usize {
    match cell {
        Cell::Text(text) => size_of::<Cell>() + text.len(),
        _ => size_of::<Cell>(),
    }
}

/// DataFusion's own messages quote the values, and this one reaches the log.
fn cause_without_values(error: &DataFusionError) -> &'static str {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => "it needs more than its `query_memory`",
        DataFusionError::ArrowError(cause, _) => match **cause {
            ArrowError::DivideByZero => {
                "it divides by zero, which `NULLIF(divisor, 0)` would avoid"
            }
            ArrowError::ArithmeticOverflow(_) => "a result overflows its type",
            ArrowError::CastError(_)
            | ArrowError::ParseError(_)
            | ArrowError::InvalidArgumentError(_) => {
                "a result overflows its type, or a value cannot be cast"
            }
            _ => "a function refuses a value",
        },
        _ => "a function refuses a value, or a subquery has several rows",
    }
}
