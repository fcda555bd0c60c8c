fn main() -> std::process::ExitCode {
    nodemend::cli::main()
}
