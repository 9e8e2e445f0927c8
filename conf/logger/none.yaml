_target_: plainloop.runs.loggers.NoLogger
