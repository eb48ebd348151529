//! The Requests and Tasks pages, which list the newest, slowest, failed or most expensive ones.

use anyhow::{Result, bail};
use maud::{Markup, html};

use super::{
    empty,
    rows::{request_table, task_table},
};
use crate::{
    admin::dashboard::{
        Context,
        table::{Sort, Table},
        view::{TASKS, View},
        widget::{aside, card, pager, tabs},
    },
    ledger::Ledger,
    report::{ListPage, Listed, Ranking, SortKey, Subset},
};

pub const PARAMETERS: [&str; 5] = ["list", "sort", "order", "cursor", "rows"];
const DEFAULT_ROWS: usize = 50;

/// A tab of the page. Clicking a column's heading changes its order, but not what it holds.
struct List {
    /// The value of the URL parameter `list`.
    word: &'static str,
    tab: &'static str,
    subset: Subset,
    key: SortKey,
}

const OF_REQUESTS: [List; 6] = [
    List { word: "newest", tab: "Newest", subset: Subset::Requests, key: SortKey::Time },
    List { word: "slowest-start", tab: "Slowest to start", subset: Subset::Requests, key: SortKey::Start },
    List { word: "silent", tab: "Longest silence", subset: Subset::Requests, key: SortKey::Silence },
    List { word: "slowest", tab: "Slowest", subset: Subset::Requests, key: SortKey::Duration },
    List { word: "failed", tab: "Failed", subset: Subset::FailedRequests, key: SortKey::Time },
    List { word: "dearest", tab: "Most expensive", subset: Subset::Requests, key: SortKey::Cost },
];

const OF_TASKS: [List; 5] = [
    List { word: "newest", tab: "Newest", subset: Subset::Tasks, key: SortKey::Time },
    List { word: "slowest", tab: "Slowest", subset: Subset::Tasks, key: SortKey::Duration },
    List { word: "failed", tab: "Failed", subset: Subset::FailedTasks, key: SortKey::Time },
    List { word: "dearest", tab: "Most expensive", subset: Subset::Tasks, key: SortKey::Cost },
    List { word: "looping", tab: "Looping", subset: Subset::LoopingTasks, key: SortKey::RepeatedCalls },
];

/// The values of the URL parameter `sort`.
const REQUEST_KEYS: [(&str, SortKey); 7] = [
    ("time", SortKey::Time),
    ("ttft", SortKey::Start),
    ("silence", SortKey::Silence),
    ("duration", SortKey::Duration),
    ("input", SortKey::Input),
    ("output", SortKey::Output),
    ("cost", SortKey::Cost),
];

const TASK_KEYS: [(&str, SortKey); 4] = [
    ("time", SortKey::Time),
    ("duration", SortKey::Duration),
    ("cost", SortKey::Cost),
    ("repeated", SortKey::RepeatedCalls),
];

/// The list and the page of it that a URL asks for.
pub struct Choice {
    list: &'static List,
    page: ListPage,
}

impl Choice {
    pub fn of(view: &View) -> Result<Self> {
        let lists = lists_of(view).iter().map(|list| (list.word, list));
        let list = choose(view, "list", lists)?.unwrap_or(&lists_of(view)[0]);
        let ranking = Ranking {
            subset: list.subset,
            key: choose(view, "sort", keys_of(view).iter().copied())?.unwrap_or(list.key),
            is_ascending: choose(view, "order", [("asc", true), ("desc", false)].into_iter())?.unwrap_or(false),
        };
        let after = view.parameters.get("cursor").map(str::parse).transpose().map_err(anyhow::Error::msg)?;
        Ok(Self { list, page: ListPage { ranking, after, rows: view.rows(DEFAULT_ROWS)? } })
    }

    fn sort(&self, view: &View, key: SortKey) -> Option<Sort> {
        let (word, _) = keys_of(view).iter().find(|&&(_, known)| known == key)?;
        let ranking = self.page.ranking;
        let is_ascending = (ranking.key == key).then_some(ranking.is_ascending);
        let mut link = view.current_link().without("sort").without("order").with("sort", word);
        if is_ascending == Some(false) {
            link = link.with("order", "asc");
        }
        Some(Sort { link, is_ascending })
    }
}

fn choose<T>(view: &View, name: &str, choices: impl Iterator<Item = (&'static str, T)> + Clone) -> Result<Option<T>> {
    let Some(word) = view.parameters.get(name) else { return Ok(None) };
    if let Some((_, choice)) = choices.clone().find(|(known, _)| *known == word) {
        return Ok(Some(choice));
    }
    bail!("{name}: {word:?} is not one of {}", choices.map(|(word, _)| word).collect::<Vec<_>>().join(", "))
}

fn lists_of(view: &View) -> &'static [List] {
    if view.section == TASKS { &OF_TASKS } else { &OF_REQUESTS }
}

fn keys_of(view: &View) -> &'static [(&'static str, SortKey)] {
    if view.section == TASKS { &TASK_KEYS } else { &REQUEST_KEYS }
}

pub fn read(ledger: &mut Ledger, context: &Context, choice: &Choice) -> Result<Markup> {
    let Context { view, config, query, .. } = context;
    let sort = |key| choice.sort(view, key);
    let content = if view.section == TASKS {
        let tasks = choice.page.tasks(ledger, config, query)?;
        page(context, choice, &tasks, task_table(view, &tasks.rows, &sort))
    } else {
        let requests = choice.page.requests(ledger, config, query)?;
        page(context, choice, &requests, request_table(view, &requests.rows, true, &sort))
    };
    Ok(html! { (list_tabs(view, choice)) (content) })
}

fn page<T>(context: &Context, choice: &Choice, listed: &Listed<T>, table: Table<T>) -> Markup {
    let view = &context.view;
    let ListPage { ranking, after, .. } = choice.page;
    let is_of_everything = matches!(ranking.subset, Subset::Requests | Subset::Tasks) && after.is_none();
    if listed.rows.is_empty() && is_of_everything {
        return empty::render(context);
    }
    let first = view.keeping(&["rows"], view.current_link());
    let next = listed.next.map(|position| first.clone().with("cursor", &position.to_string()));
    let body = html! {
        @if listed.rows.is_empty() { (aside("None in this window.")) }
        @else { (table.part_of(view.current_link()).draw()) }
        (pager(after.map(|_| first), next))
    };
    card(title(ranking.subset), &explanation(context, ranking), body)
}

fn title(subset: Subset) -> &'static str {
    match subset {
        Subset::Requests => "All requests",
        Subset::FailedRequests => "Requests that ended in an error",
        Subset::Tasks => "All tasks",
        Subset::FailedTasks => "Failed and abandoned tasks",
        Subset::LoopingTasks => "Tasks that repeated a call",
    }
}

fn explanation(Context { query, .. }: &Context, ranking: Ranking) -> String {
    let mut sentences = Vec::new();
    if ranking.key == SortKey::Start {
        sentences.push("A stream that got no token is ranked by how long it waited.");
    }
    if ranking.subset.has_tasks() && !query.filter.conditions.is_empty() {
        sentences.push("A task matches the filters if any of its requests does. Its figures cover all its requests.");
    } else if query.counts_attempts() {
        sentences.push("A request is listed if any of its attempts matches, even if a later one saved it.");
    }
    sentences.join(" ")
}

fn list_tabs(view: &View, choice: &Choice) -> Markup {
    let shown = choice.page.ranking;
    let tab = |list: &List| {
        let is_in_its_order = shown == Ranking::descending(list.subset, list.key);
        let is_own_subset = !matches!(list.subset, Subset::Requests | Subset::Tasks) && list.word == choice.list.word;
        (list.tab, view.link(view.section.path).with("list", list.word), is_in_its_order || is_own_subset)
    };
    tabs("Lists", lists_of(view).iter().map(tab))
}
