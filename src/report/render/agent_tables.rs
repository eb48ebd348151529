//! The tables that explain agents' runs, and that have no row for each group: cache misses by cause, and tasks that loop.

use super::{
    document::{Column, Document, Part, UNKNOWN},
    group_tables::or_dash,
};
use crate::report::{CacheUse, LoopingTask, Misses, text};

pub fn cost_of_misses(misses: &Misses) -> String {
    match misses.cost_usd {
        Some(cost) if misses.unpriced_requests > 0 => format!("at least {}", text::usd(cost)),
        Some(cost) => text::usd(cost),
        None if misses.requests > 0 => "unpriced".to_owned(),
        None => UNKNOWN.to_owned(),
    }
}

pub fn misses_by_cause(document: &mut Document, cache: &CacheUse) {
    let rows = cache.causes();
    let figures = vec![
        Column::figures("", "requests", &rows, |(_, misses)| text::count(misses.requests)),
        Column::figures("", "tokens", &rows, |(_, misses)| text::count(misses.tokens)),
        Column::figures("", "extra cost", &rows, |(_, misses)| cost_of_misses(misses)),
    ];
    document.table(
        "Cache misses by cause",
        vec![Column::text("cause", &rows, |(cause, _)| cause.to_string())],
        figures,
    );
    for (cause, _) in rows {
        document.push(Part::Text(format!("{cause}: {}", cause.advice())));
    }
}

pub fn looping_tasks(document: &mut Document, tasks: &[LoopingTask]) {
    let mut keys = vec![Column::text("task", tasks, |task| task.id.clone())];
    if tasks.iter().any(|task| task.tenant.is_some()) {
        keys.push(Column::text("tenant", tasks, |task| or_dash(task.tenant.as_deref(), str::to_owned)));
    }
    let figures = vec![
        Column::figures("", "calls", tasks, |task| text::count(task.calls)),
        Column::figures("", "repeated", tasks, |task| text::count(task.repeated_calls)),
        Column::figures("", "cost", tasks, |task| {
            let bound = if task.cost_is_partial { "at least " } else { "" };
            or_dash(task.cost_usd, |cost| format!("{bound}{}", text::usd(cost)))
        }),
    ];
    document.table("Tasks that loop", keys, figures);
}
