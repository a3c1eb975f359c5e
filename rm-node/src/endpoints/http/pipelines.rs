//! The routes under `/api/v1` that submit jobs, run them again, and list and end schedules.

use actix_web::web::{Data, Json, Path};
use model::calls::{GetApplicationReport, GetNewApplication, SubmitApplication};
use model::pipelines::{RerunPlan, RerunRequest, SubmittedJob};
use model::records::{ApplicationId, ApplicationState, Refusal};
use rest::Api;

use super::caller::HttpCaller;
use super::job_request::JobRequest;
use super::replies::{Reply, answer, application_id};
use crate::service::{EndSchedule, ListSchedules, PlanRerun, Rerun, Service};

pub(super) fn routes(api: &mut Api) {
    api.post("/jobs", "submitJob", "Submit a job, as `heddle run --detach` does", submit);
    api.post("/apps/{id}/rerun", "rerun", "Run an ended `heddle run` job again, as a new application", rerun);
    api.post(
        "/apps/{id}/rerun/check",
        "planRerun",
        "What a rerun would be, without submitting it",
        plan_rerun,
    );
    let list = |caller| answer(caller, ListSchedules {});
    api.get("/schedules", "listSchedules", "The schedules that the caller may view", list);
    api.delete(
        "/schedules/{id}",
        "endSchedule",
        "End a schedule. A run that has begun goes on",
        end_schedule,
    );
}

async fn submit(
    caller: HttpCaller,
    service: Data<Service>,
    Json(job): Json<JobRequest>,
) -> Reply<Json<SubmittedJob>> {
    let spec = job.spec(service.settings.now()).map_err(Refusal::general)?;
    let format = service.applied().format;
    if spec.needed_format() > format {
        return Err(
            Refusal::upgrade_not_finished("A job with these fields", spec.needed_format(), format).into()
        );
    }
    let new = caller.call(GetNewApplication {}).await?;
    if !spec.size().fits_in(&new.maximum_allocation) {
        let (size, largest) = (spec.size(), new.maximum_allocation);
        return Err(Refusal::general(format!(
            "A task of {size} can never run: the largest container on this cluster is {largest}. Lower memory_mb \
             or vcores"
        ))
        .into());
    }
    let id = job.id.unwrap_or(new.id);
    let submission = job.submission(id, &spec).map_err(Refusal::general)?;
    caller.call(SubmitApplication { submission }).await?;
    accepted(id, &caller).await
}

/// A queue that rejects an application does so only after the submission has succeeded.
async fn accepted(id: ApplicationId, caller: &HttpCaller) -> Reply<Json<SubmittedJob>> {
    match caller.call(GetApplicationReport { id }).await {
        Ok(report) if report.state == ApplicationState::Failed && report.launched == 0 => {
            Err(Refusal::general(report.diagnostics).into())
        }
        Ok(_) | Err(_) => Ok(Json(SubmittedJob { id })),
    }
}

async fn rerun(
    caller: HttpCaller,
    of: Path<String>,
    Json(request): Json<RerunRequest>,
) -> Reply<Json<SubmittedJob>> {
    let of = application_id(&of)?;
    let id = match request.id {
        Some(id) => id,
        None => caller.call(GetNewApplication {}).await?.id,
    };
    caller.call(Rerun { of, id, request }).await?;
    accepted(id, &caller).await
}

async fn plan_rerun(
    caller: HttpCaller,
    of: Path<String>,
    Json(request): Json<RerunRequest>,
) -> Reply<Json<RerunPlan>> {
    answer(caller, PlanRerun { of: application_id(&of)?, failed: request.failed }).await
}

async fn end_schedule(caller: HttpCaller, id: Path<String>) -> Reply<Json<()>> {
    answer(caller, EndSchedule { id: application_id(&id)? }).await
}
