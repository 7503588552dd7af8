//! A workload that answers over its own input and output, since an `exec` could outlast a cache.

use super::Process;

/// Evaluates each line, and prints the result or the name of the error.
pub const PYTHON: &str = r#"
import errno, fcntl, mmap, os, struct, sys, time
for line in sys.stdin:
    end, code = line.split(" ", 1)
    try:
        exec(compile(code, "question", "single"))
    except OSError as error:
        print(errno.errorcode[error.errno])
    except Exception as error:
        print(repr(error))
    print(end, end="", flush=True)
"#;

pub struct Conversation {
    pub process: Process,
    is_python: bool,
    questions: u32,
    /// How much of the output has been returned.
    taken: usize,
}

impl Conversation {
    pub fn with_shell(process: Process) -> Self {
        Self {
            process,
            is_python: false,
            questions: 0,
            taken: 0,
        }
    }

    /// `process` runs [`PYTHON`].
    pub fn with_python(process: Process) -> Self {
        Self {
            is_python: true,
            ..Self::with_shell(process)
        }
    }

    #[track_caller]
    pub fn ask(&mut self, question: &str) -> String {
        self.begin(question);
        self.answer()
    }

    /// Checks the answer, without the end of its line.
    #[track_caller]
    pub fn expect(&mut self, question: &str, answer: &str) {
        assert_eq!(self.ask(question).trim_end(), answer, "{question}");
    }

    pub fn begin(&mut self, question: &str) {
        self.questions += 1;
        let end = self.end();
        self.process.send(&if self.is_python {
            format!("{end} {question}\n")
        } else {
            format!("{{ {question}; }} 2>&1; printf '{end}'\n")
        });
    }

    pub fn has_answered(&self) -> bool {
        self.process.stdout.so_far().contains(&self.end())
    }

    #[track_caller]
    pub fn answer(&mut self) -> String {
        self.process.wait_for(&self.end());
        let all = self.process.stdout.so_far();
        all[std::mem::replace(&mut self.taken, all.len())..].replace(&self.end(), "")
    }

    fn end(&self) -> String {
        format!("<end-{}>", self.questions)
    }
}
