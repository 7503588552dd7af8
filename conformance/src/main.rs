//! Black-box tests of a container runtime: one set of cases, run for each subject.
//!
//! Start it through `conformance/suite`, which prepares the files that the cases need.

mod arch;
mod cases;
mod differences;
mod harness;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use harness::{Subject, isolation};

fn main() -> ExitCode {
    let cases = cases::all();
    if isolation::run_if_child(&cases) {
        return ExitCode::SUCCESS;
    }
    differences::assert_each_names_a_case(&cases);

    let mut trials = Vec::new();
    for subject in Subject::selected() {
        for case in &cases {
            if differences::applies(&case.name, subject) {
                let name = case.name.clone();
                trials.push(Trial::test(format!("{subject}::{name}"), move || {
                    Ok(isolation::run_in_child(subject, &name)?)
                }));
            }
        }
    }

    // Several test beds can each take a share of the cases.
    if let Ok(share) = std::env::var("RUNTIER_SHARE") {
        let (own, count) = share.split_once('/').expect("a share such as 1/2");
        let [own, count]: [usize; 2] = [own, count].map(|text| text.parse().expect("a number"));
        trials = trials.into_iter().skip(own - 1).step_by(count).collect();
    }

    let arguments = Arguments::from_args();
    let conclusion = libtest_mimic::run(&arguments, trials);
    if !arguments.list && conclusion.num_passed + conclusion.num_failed == 0 {
        eprintln!("no case matches");
        return ExitCode::FAILURE;
    }
    conclusion.exit_code()
}
