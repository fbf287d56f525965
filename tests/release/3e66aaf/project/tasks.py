import invoke

import rigrun.tasks


@invoke.task
def own(_context):
    print("the project's own task")


ns = rigrun.tasks.collection(__name__)
