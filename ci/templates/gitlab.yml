# A pipeline on a GPU runner. In a project that installs rigrun, drop `ci/bootstrap`.
distributed:
  tags: [gpu]
  timeout: 270 minutes # more than the pipeline's own limit, which keeps the reports
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    GIT_DEPTH: 0 # for the changed paths
    RIGRUN_CACHE_DIR: $CI_PROJECT_DIR/.rigrun-cache
    # Every job on the machine must see this one folder. With the docker executor, add it to the
    # runner's `volumes`.
    RIGRUN_LOCK_DIR: /tmp/rigrun-locks
  cache:
    key: rigrun-$CI_JOB_NAME_SLUG
    paths: [.rigrun-cache/history]
    when: always
  script:
    # Without exec, a cancellation would reach the shell and not rigrun.
    - exec ci/bootstrap invoke ci.distributed --device cuda
  artifacts:
    when: always
    paths: [test-reports]
    reports:
      junit: test-reports/junit.xml
