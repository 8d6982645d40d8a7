"""Every command, by its group in --help, so that help and Tab need to import none of them."""

# Each one's module, and the first line of its docstring. Its function has its name, with `_` for `-`.
GROUPS = {
    "Run a script": {
        "run": ("launching", "Run any command, and store what it gives to W&B or TensorBoard."),
        "env": ("launching", 'Print the variables that do the same for a whole shell: eval "$(resultstore env)".'),
        "rerun": ("rerunning", "Run a trial's code and command again, in a git worktree, and compare the results."),
        "sweep": ("sweeps", "Queue the configs of a sweep file, for agents to run."),
        "agent": ("sweeps", "Run a sweep's waiting trials, beside any number of other agents."),
    },
    "Look at a store": {
        "alerts": ("alerts", "List failures, crashes, divergences, stalls and other alerts, and send them."),
        "status": ("listings", "Show trials by status, and their errors."),
        "experiments": ("listings", "List the experiments."),
        "trials": ("listings", "List trials with their configs, tags and last values."),
        "sql": ("listings", "Run a SQL query."),
    },
    "Look into trials": {
        "files": ("contents", "List or save a trial's images, tables and other files."),
        "console": ("contents", "Show what a trial printed."),
        "system": ("contents", "Show a trial's use of CPU, memory, disk and GPUs."),
        "table": ("examples", "Show or export the rows of a logged table."),
        "progress": ("listings", "Show a trial's results in logged order."),
        "attempts": ("listings", "Show when and where trials ran, and how they ended."),
        "messages": ("listings", "Show the messages that trials logged."),
        "errors": ("rankings", "List failures."),
    },
    "Rank and compare": {
        "compare": ("comparisons", "Say which method is better, with a paper's table and figures."),
        "importance": ("comparisons", "Rank the config keys by how much the score depends on them."),
        "compare-examples": ("examples", "Say whether two trials differ on the same examples, and on which."),
        "best": ("rankings", "Show the best trial, its config and its result."),
        "top": ("rankings", "Rank trials, or configs across seeds."),
        "pareto": ("rankings", "List the trials that no other beats on every objective."),
        "diff": ("rankings", "Show how two trials differ, in config and in metrics."),
        "find": ("rankings", "List the trials that have exactly this config."),
    },
    "Watch and draw": {
        "ui": ("dashboard", "Serve the live dashboard, until Ctrl-C."),
        "watch": ("pictures", "Show the live status, until Ctrl-C."),
        "plot": ("pictures", "Draw a metric's curves, in the terminal or to a file."),
        "report": ("pictures", "Write one self-contained HTML page about a sweep."),
    },
    "Tidy up": {
        "tag": ("housekeeping", "Set, remove or show tags."),
        "note": ("housekeeping", "Write or show a trial's note."),
        "rename": ("housekeeping", "Rename a trial."),
        "rename-experiment": ("housekeeping", "Rename an experiment, and its wide views."),
        "move": ("housekeeping", "Move trials to another experiment."),
        "set-config": ("housekeeping", "Correct a trial's config values."),
        "set-status": ("housekeeping", "Correct a trial's status."),
        "archive": ("housekeeping", "Keep trials out of picks, rankings and plots."),
        "unarchive": ("housekeeping", "Bring archived trials back."),
        "delete": ("housekeeping", "Delete trials or an experiment for good."),
    },
    "Bring in and take out": {
        "sync": ("care", "Bring in the journals of offline and stopped loggers."),
        "backup": ("care", "Copy the store, or some of its trials, to a new file."),
        "merge": ("care", "Copy other stores into this one."),
        "import": ("transfers", "Import other tools' logs."),
        "export": ("transfers", "Write results or trials for other tools."),
    },
    "Look after a store": {
        "views": ("care", "Make the wide views of experiments or of logged tables, and list their names."),
        "check": ("care", "Check the file, its summaries, and the files that it keeps or refers to."),
        "redact": ("care", "Remove for good the secrets that an earlier release stored."),
        "files-folder": ("care", "Show or move the folder of the files of over 32 MiB."),
        "upgrade": ("care", "Bring a store to this release's format."),
    },
}
COMMANDS = {name: about for group in GROUPS.values() for name, about in group.items()}
