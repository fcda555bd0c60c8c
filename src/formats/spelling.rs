//! Finds the name that somebody probably meant.

/// The candidate that `word` is a slip of the keyboard away from, ignoring case.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 80;
    if word.len() > LONGEST_NAME {
        return None;
    }
    let word = word.to_lowercase();
    let slips = (word.len() / 4).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= slips)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= slips)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn finds_slips_and_nothing_further() {
        let keys = ["Environment", "EnvironmentFile", "Type"];
        assert_eq!(nearest("Enviroment", keys), Some("Environment"));
        assert_eq!(nearest("environmentfile", keys), Some("EnvironmentFile"));
        assert_eq!(nearest("Tpye", keys), Some("Type"));
        assert_eq!(nearest("User", keys), None);
    }
}
