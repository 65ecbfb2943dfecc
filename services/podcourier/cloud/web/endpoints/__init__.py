"""The API's endpoints, a module for each subject. See base.py."""

from podcourier.cloud.web.endpoints import (
    availability,
    crashes,
    fleet,
    history,
    incidents,
    nodes,
    pods,
    rollouts,
    timeline,
    workloads,
)
from podcourier.cloud.web.endpoints.base import Endpoint

# Those that read the store, by their path below /api/v1/.
ENDPOINTS: dict[str, type[Endpoint]] = {
    "fleet": fleet.GetFleet,
    "labels": fleet.ListLabels,
    "incidents": incidents.ListIncidents,
    "incident": incidents.GetIncident,
    "nodes": nodes.ListNodes,
    "node": nodes.GetNode,
    "workloads": workloads.ListWorkloads,
    "node_workloads": workloads.ListNodeWorkloads,
    "workload_history": workloads.ListWorkloadHistory,
    "workload": rollouts.GetWorkload,
    "rollouts": rollouts.ListRollouts,
    "pods": pods.ListPods,
    "pod": pods.GetPod,
    "removed_pods": pods.ListRemovedPods,
    "history": history.ListHistory,
    "crashes": crashes.ListCrashes,
    "crashes_by_image": crashes.ListCrashesByImage,
    "timeline": timeline.GetTimeline,
    "availability": availability.GetAvailability,
    "availability.csv": availability.GetAvailabilityCsv,
}
