//! The text of a golden plan, and its comparison with the file that is checked in.

use std::{collections::BTreeMap, fmt::Display, fs, path::Path};

use jiff::Timestamp;
use powerhand::{
    model::{Waiting, elapsed},
    plan::Notice,
};

use crate::fixture::NOW;

const LEGEND: &str = "\
# Made by tests/plans/cases.rs. Times are minutes and seconds.
#   *  happens by itself    ?  a request, shown when its answer changes    >  a write or a command
";

#[derive(Default)]
pub(crate) struct Transcript {
    start: Option<Timestamp>,
    text: String,
    /// For each host and request: the last answer, and how often it was asked.
    requests: BTreeMap<(String, String), (String, usize)>,
}

impl Transcript {
    pub(crate) fn starting_at(start: Timestamp) -> Self {
        Self { start: Some(start), ..Self::default() }
    }

    pub(crate) fn heading(&mut self, text: &str) {
        self.text += &format!("\n## {text}\n");
    }

    pub(crate) fn fact(&mut self, at: Timestamp, object: &str, text: impl Display) {
        self.line(at, object, format!("* {text}"));
    }

    pub(crate) fn write(&mut self, at: Timestamp, object: &str, text: impl Display) {
        self.line(at, object, format!("> {text}"));
    }

    pub(crate) fn read(&mut self, at: Timestamp, host: &str, what: &str, answer: impl Display) {
        self.request(at, host, format!("reads {what}"), answer);
    }

    pub(crate) fn request(&mut self, at: Timestamp, host: &str, request: String, answer: impl Display) {
        let (last, count) = self.requests.entry((host.into(), request.clone())).or_default();
        *count += 1;
        if std::mem::replace(last, answer.to_string()) != answer.to_string() {
            self.line(at, host, format!("? {request}: {answer}"));
        }
    }

    /// They are sorted, since their order in one write means nothing.
    pub(crate) fn notices(&mut self, at: Timestamp, object: &str, notices: Vec<Notice>) {
        let mut texts = Vec::from_iter(
            notices.iter().map(|notice| format!("Event {:?}: {}", notice.event, notice.message)),
        );
        texts.sort();
        texts.iter().for_each(|text| self.write(at, object, text));
    }

    /// Shows the reasons to wait that are new.
    pub(crate) fn reasons(&mut self, at: Timestamp, object: &str, old: &[Waiting], new: &[Waiting]) {
        for wait in new.iter().filter(|wait| !old.contains(wait)) {
            self.write(at, object, format!("waits for {:?}: {}", wait.reason, wait.message));
        }
    }

    fn line(&mut self, at: Timestamp, object: &str, text: String) {
        let seconds = elapsed(self.start.unwrap_or(NOW), at).as_secs();
        self.text += &format!("{:2}:{:02}  {object}  {text}\n", seconds / 60, seconds % 60);
    }

    /// Fails unless this is the text of `golden/NAME.txt`.
    pub(crate) fn check(mut self, name: &str) {
        self.heading("Requests in all");
        for ((host, request), (_, count)) in &self.requests {
            self.text += &format!("{count:5}  {host}  {request}\n");
        }
        let text = format!("{LEGEND}{}", self.text);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/plans/golden/{name}.txt"));
        if std::env::var_os("UPDATE_PLANS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let golden = fs::read_to_string(&path).unwrap_or_default();
        let same = text.lines().zip(golden.lines()).take_while(|(new, old)| new == old).count();
        let [new, old] = [&text, &golden].map(|text| text.lines().nth(same).unwrap_or("(the end)"));
        assert!(
            text == golden,
            "{}:{} has\n  {old}\nbut the plan is now\n  {new}\nRun with UPDATE_PLANS=1, and judge the change with git diff.",
            path.display(),
            same + 1,
        );
    }
}
