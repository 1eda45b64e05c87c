"""The values that pass from stage to stage: a Job, a Forest, a Schedule and a Program."""
