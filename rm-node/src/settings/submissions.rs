//! The limits on tags, and the pre-processor, that a site configures for submissions.

use std::collections::BTreeSet;
use std::sync::Arc;

use config::{ConfigError, Configuration};

use super::preprocessor::Preprocessor;

pub(crate) struct SubmissionRules {
    max_tags: usize,
    max_tag_length: usize,
    pub(crate) preprocessor: Option<Arc<Preprocessor>>,
}

impl SubmissionRules {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        Ok(Self {
            max_tags: conf.number("yarn.resourcemanager.application.max-tags", 10)?,
            max_tag_length: conf.number("yarn.resourcemanager.application.max-tag.length", 100)?,
            preprocessor: Preprocessor::read(conf)?,
        })
    }

    pub(crate) fn check_tags(&self, tags: &BTreeSet<String>) -> Result<(), String> {
        let Self { max_tags, max_tag_length, .. } = *self;
        if tags.len() > max_tags {
            return Err(format!("Too many applicationTags, a maximum of only {max_tags} are allowed!"));
        }
        for tag in tags {
            let start: String = tag.chars().take(max_tag_length.saturating_add(100)).collect();
            if tag.chars().count() > max_tag_length {
                return Err(format!(
                    "Tag {start} is too long, maximum allowed length of a tag is {max_tag_length}"
                ));
            }
            if !tag.chars().all(|c| matches!(c, ' '..='~')) {
                return Err(format!("A tag can only have ASCII characters! Invalid tag - {start}"));
            }
        }
        Ok(())
    }
}
