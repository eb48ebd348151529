use super::*;

fn backend(name: &str, change: impl FnOnce(&mut Backend)) -> Arc<Backend> {
    let mut backend = Backend::new(name.into(), "http://127.0.0.1:1/v1".parse().unwrap());
    change(&mut backend);
    Arc::new(backend)
}

fn balancer(backends: &[Arc<Backend>]) -> (Balancer<&'static str>, Arc<Plan>, PickCriteria) {
    let mut balancer = Balancer::default();
    balancer.configure(backends);
    let plan = Arc::new(Plan::among(backends.iter().map(|backend| &**backend)));
    let tier = plan.tiers[0].clone();
    let criteria = PickCriteria { tier, ..PickCriteria::default() };
    (balancer, plan, criteria)
}

fn take(balancer: &mut Balancer<&'static str>, criteria: &PickCriteria) -> Grant {
    match balancer.choose(criteria, || "") {
        Choice::Granted(grant) => grant,
        other => panic!("{other:?}"),
    }
}

fn visit(balancer: &mut Balancer<&'static str>, criteria: &PickCriteria) -> String {
    let grant = take(balancer, criteria);
    balancer.release(grant.id);
    grant.backend.name.clone()
}

#[test]
fn weights_hold_both_when_idle_and_under_load() {
    let (mut balancer, _, criteria) = balancer(&[backend("a", |a| a.weight = 3), backend("b", |_| ())]);
    let idle: String = (0..8).map(|_| visit(&mut balancer, &criteria)).collect();
    assert_eq!(idle, "aabaaaba");
    let loaded: String = (0..40).map(|_| take(&mut balancer, &criteria).backend.name.clone()).collect();
    assert_eq!(loaded.matches('a').count(), 30);
}

#[test]
fn a_busy_instance_is_passed_over() {
    let (mut balancer, _, criteria) = balancer(&[backend("a", |_| ()), backend("b", |_| ())]);
    assert_eq!(take(&mut balancer, &criteria).backend.name, "a");
    assert_eq!((0..3).map(|_| visit(&mut balancer, &criteria)).collect::<String>(), "bbb");
}

#[test]
fn affinity_spreads_tasks_and_moves_only_those_of_a_lost_instance() {
    let backends = ["a", "b", "c"].map(|name| backend(name, |_| ()));
    let (mut balancer, _, criteria) = balancer(&backends);
    let homes = |balancer: &mut Balancer<_>| -> Vec<String> {
        (0..300).map(|key| visit(balancer, &PickCriteria { affinity: Some(key), ..criteria.clone() })).collect()
    };
    let before = homes(&mut balancer);
    assert!((70..130).contains(&before.iter().filter(|name| *name == "c").count()));
    balancer.configure(&backends[..2]);
    assert!(before.iter().zip(homes(&mut balancer)).all(|(old, new)| *old == new || old == "c"));
}

#[test]
fn the_queue_is_bounded_and_first_come_first_served() {
    let (mut balancer, _, criteria) = balancer(&[backend("a", |a| (a.max_in_flight, a.max_queue) = (Some(1), 3))]);
    let running = take(&mut balancer, &criteria);
    let Choice::Queued(leaver, _) = balancer.choose(&criteria, || "leaver") else { panic!() };
    assert!(matches!(balancer.choose(&criteria, || "first"), Choice::Queued(..)));
    assert!(matches!(balancer.choose(&criteria, || "second"), Choice::Queued(..)));
    assert!(matches!(balancer.choose(&criteria, || "too many"), Choice::Full));
    assert!(balancer.admit_next().is_none());
    balancer.leave_queue(leaver);
    balancer.release(running.id);
    assert_eq!(balancer.admit_next().unwrap().0, "first");
    assert!(balancer.admit_next().is_none());
    assert_eq!(balancer.queued(), 1);
}

#[test]
fn failures_in_a_row_eject_but_never_the_last_instance() {
    let (mut balancer, plan, criteria) = balancer(&[backend("a", |_| ()), backend("b", |_| ())]);
    let [a, b] = [0, 1].map(|index| balancer.instances[index].id);
    let plans = [plan];
    assert!(!balancer.failed(a, FailurePoint::BeforeToken, 2, &plans));
    balancer.succeeded(a);
    assert!(!balancer.failed(a, FailurePoint::BeforeToken, 2, &plans));
    assert!(balancer.failed(a, FailurePoint::BeforeToken, 2, &plans));
    assert!((0..5).all(|_| !balancer.failed(b, FailurePoint::BeforeToken, 2, &plans)));
    assert_eq!((0..3).map(|_| visit(&mut balancer, &criteria)).collect::<String>(), "bbb");
    balancer.reinstate(a);
    assert!(balancer.failed(b, FailurePoint::BeforeToken, 2, &plans));
    assert_eq!(visit(&mut balancer, &criteria), "a");
}

#[test]
fn discovery_and_reloads_keep_the_load_of_what_stays() {
    let pods = backend("pods", |pods| pods.discover_dns = true);
    let (mut balancer, _, criteria) = balancer(std::slice::from_ref(&pods));
    assert_eq!(balancer.eligibility(&criteria), None);
    let [one, two, three] = [1, 2, 3].map(|host| SocketAddr::from(([127, 0, 0, host], 80)));
    balancer.discovered(&pods, &[one, two]);
    let on_one = take(&mut balancer, &criteria);
    take(&mut balancer, &criteria);
    balancer.discovered(&pods, &[two, three]);
    balancer.configure(&[backend("pods", |pods| (pods.discover_dns, pods.weight) = (true, 2))]);
    balancer.release(on_one.id);
    let loads: Vec<_> = balancer.statuses().iter().map(|status| (status.address.unwrap(), status.in_flight)).collect();
    assert_eq!(loads, [(two, 1), (three, 0)]);
}

#[test]
fn a_first_token_ends_a_row_of_failed_starts_but_not_one_of_broken_streams() {
    for (point, is_ejected) in [(FailurePoint::BeforeToken, false), (FailurePoint::MidStream, true)] {
        let (mut balancer, plan, _) = balancer(&[backend("a", |_| ()), backend("b", |_| ())]);
        let (a, plans) = (balancer.instances[0].id, [plan]);
        balancer.failed(a, point, 2, &plans);
        balancer.first_token(a);
        assert_eq!(balancer.failed(a, point, 2, &plans), is_ejected);
    }
}
