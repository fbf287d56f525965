# A job for each of the project's suites. List a new suite at the end of this file.
.rigrun:
  image: python:3.12
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    # Where pip finds rigrun: a git+https URL, or a wheel's URL or path. Set it under Settings,
    # CI/CD, Variables.
    RIGRUN_SOURCE: ""
    RIGRUN_CACHE_DIR: $CI_PROJECT_DIR/.rigrun-cache
    # Every job on the machine must see this one folder. With the docker executor, add it to the
    # runner's `volumes`.
    RIGRUN_LOCK_DIR: /tmp/rigrun-locks
  cache:
    key: rigrun-$CI_JOB_NAME_SLUG
    paths: [.rigrun-cache/history]
    when: always
  script:
    - python3 -m venv "$RIGRUN_CACHE_DIR/tool"
    - . "$RIGRUN_CACHE_DIR/tool/bin/activate"
    - python -m pip install "${RIGRUN_SOURCE:?set this CI/CD variable to the URL of rigrun}"
    - cd ./
    # Without exec, a cancellation would reach the shell and not rigrun.
    - exec nox -s "$SUITE" -- --device "$DEVICE" --out "$CI_PROJECT_DIR/test-reports"
  artifacts:
    when: always
    paths: [test-reports]
    reports:
      junit: test-reports/junit.xml

# A job for any device but cpu also needs the `tags` of a runner that has the device.
rigrun-cpu:
  extends: .rigrun
  parallel:
    matrix:
      - DEVICE: "cpu"
        SUITE: ["unit"]
