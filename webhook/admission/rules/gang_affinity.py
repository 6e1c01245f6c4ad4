from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.model.findings import Finding


def check(job: Job) -> Findings:
    for members in job.gangs():
        for subject, _ in members:
            affinity = subject.pod.spec.affinity
            for term in (affinity.pod_affinity.required or ()) if affinity and affinity.pod_affinity else ():
                wanted = [
                    each
                    for each, _ in members
                    if term.label_selector and term.label_selector.matches(each.pod.labels)
                ]
                if wanted and subject not in wanted:
                    path = subject.locate(("spec", "affinity", "podAffinity"))
                    problem = "these pods must be near others of their gang, which are not bound before them"
                    yield Finding(path, problem, "make the affinity preferred, or use sp-block")


RULE = Rule(
    "gang-affinity",
    "warn",
    "Required affinity to another member of the gang, which keeps it from starting",
    job=check,
    about_groups=True,
)
