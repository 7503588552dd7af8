//! `syscall NUMBER [ARGUMENT...]` makes one system call, and prints `result N` or `errno N`.

fn main() {
    let mut words = std::env::args().skip(1);
    let [number, a, b, c]: [libc::c_long; 4] = std::array::from_fn(|_| {
        words
            .next()
            .map_or(0, |word| word.parse().expect("a number"))
    });
    // SAFETY: the cases pass only calls that take integers, and the program ends right after.
    match unsafe { libc::syscall(number, a, b, c) } {
        -1 => println!(
            "errno {}",
            std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
        ),
        result => println!("result {result}"),
    }
}
