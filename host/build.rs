fn main() {
    // `sqlx::migrate!` embeds the directory but cannot detect a new file in it.
    println!("cargo::rerun-if-changed=../migrations");
}
