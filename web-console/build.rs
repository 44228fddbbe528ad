fn main() {
    // Cargo tracks the files that are already embedded, but would not detect a new asset.
    println!("cargo::rerun-if-changed=assets");
}
