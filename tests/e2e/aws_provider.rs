//! OpenTofu's real AWS provider, against moto. moto forgets a deleted attachment at once, which the provider takes
//! for an error, so none is destroyed here.

use serde_json::{Value, json};

use crate::support::{Sandbox, server_variable};
use crate::terraform::with_tofu;

const PATH: &str = "aws/dev/tgw-attachment/shop";

fn with_moto() -> Sandbox {
    let mut sandbox = with_tofu();
    sandbox.set("AWS_ENDPOINT_URL", server_variable("TEST_MOTO_URL"));
    sandbox.set("TF_CLI_CONFIG_FILE", server_variable("TEST_TOFU_CONFIG"));
    let connection = "{region: us-east-1, account_id: '123456789012', credentials: {$secret: aws, field: credentials}}";
    sandbox.write(
        "source/account.yaml",
        &format!("kind: Account\nname: aws/dev\nconnection: {connection}"),
    );
    sandbox
}

/// Runs Python with an `ec2` client, and gives its `result`.
fn with_ec2(sandbox: &Sandbox, script: &str) -> Value {
    let client = "boto3.client('ec2', region_name='us-east-1', aws_access_key_id='test', aws_secret_access_key='test')";
    let script = format!("import boto3, json\nec2 = {client}\n{script}\nprint(json.dumps(result))");
    let output = sandbox
        .program(server_variable("TEST_MOTO_PYTHON"))
        .args(["-c", &script])
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn adding_and_reordering_cidrs_destroys_no_route_and_an_older_route_is_moved() {
    let sandbox = with_moto();
    sandbox.write(
        "source/module.yaml",
        "kind: Module\ntype: aws/tgw-attachment\nretry: {attempts: 1}",
    );
    let declare = |cidrs: &str| {
        let cluster = "{account: aws/dev, region: us-east-1, vpc_cidr: 10.30.0.0/16}";
        sandbox.declare(&[format!("kind: Resource\npath: {PATH}\nspec: {{tags: {{network: core}}, cluster: {cluster}, manage_routes: true, {cidrs}}}")]);
    };
    let up = |code| sandbox.exits(code, "up source --timeout 600s");
    let vpc = with_ec2(
        &sandbox,
        "result = ec2.create_vpc(CidrBlock='10.30.0.0/16')['Vpc']['VpcId']\nec2.create_subnet(VpcId=result, CidrBlock='10.30.0.0/24')",
    );
    let routes = || {
        let tables = format!(
            "ec2.describe_route_tables(Filters=[{{'Name': 'vpc-id', 'Values': [{vpc}]}}])['RouteTables']"
        );
        with_ec2(
            &sandbox,
            &format!(
                "result = sorted(r['DestinationCidrBlock'] for t in {tables} for r in t['Routes'] if 'TransitGatewayId' in r)"
            ),
        )
    };
    let log = || sandbox.ok(&format!("logs {PATH}")).out;
    declare("cidr_block: 172.16.0.0/16");
    up(1).says("no transit gateway in us-east-1 has those tags");
    let tags =
        "[{'ResourceType': 'transit-gateway', 'Tags': [{'Key': 'network', 'Value': 'core'}]}]";
    with_ec2(
        &sandbox,
        &format!(
            "result = ec2.create_transit_gateway(TagSpecifications={tags})['TransitGateway']['State']"
        ),
    );
    sandbox.ok("request **");
    up(0);
    assert_eq!(routes(), json!(["172.16.0.0/16"]));

    // The name that the route had when each table had only one.
    sandbox.edit(
        &format!(".trimtab/terraform/state/{PATH}/terraform.tfstate"),
        "-dest-172-16-0-0_16",
        "",
    );
    declare("cidr_block: 172.16.0.0/16, cidr_blocks: [10.240.0.0/12, 10.1.0.0/16]");
    up(0);
    // moto drops an attachment's first tags, so the attachment is updated too.
    let changes_to_routes = || {
        Vec::from_iter(
            log()
                .lines()
                .filter_map(|line| Some(line.split_once(" aws_route.")?.0.to_owned())),
        )
    };
    assert_eq!(changes_to_routes(), ["create", "create", "move"]);
    declare("cidr_blocks: [10.1.0.0/16, 172.16.0.0/16, 10.240.0.0/12, 10.1.0.0/16]");
    up(0);
    assert!(log().contains("no changes"), "{}", log());
    declare("cidr_blocks: [10.1.0.0/16]");
    up(1).says("held").says("2 to delete");
    assert_eq!(
        routes(),
        json!(["10.1.0.0/16", "10.240.0.0/12", "172.16.0.0/16"])
    );
}

#[test]
fn a_trees_attachment_is_refused_until_its_state_has_been_brought_over() {
    use crate::whole_tree::{PROD, manage, with_example};
    let (sandbox, path) = (
        with_example(with_moto()),
        "aws/network/tgw-attachment/prod-to-core",
    );
    let vpc = with_ec2(
        &sandbox,
        "result = ec2.create_vpc(CidrBlock='10.20.0.0/16')['Vpc']['VpcId']\n\
         ec2.create_subnet(VpcId=result, CidrBlock='10.20.1.0/24')\n\
         ec2.create_transit_gateway(TagSpecifications=[{'ResourceType': 'transit-gateway', 'Tags': [{'Key': 'network', 'Value': 'of-tree'}]}])",
    );
    manage(&sandbox, "terraform-tgw-attachments");
    sandbox.edit(PROD, "network: core", "network: of-tree");
    sandbox.edit(
        PROD,
        "    assumeRole: arn:aws:iam::111122223333:role/network-access\n",
        "",
    );
    sandbox.edit(
        PROD,
        "spec: {",
        "spec: {account: {$ref: /aws/network.yml}, ",
    );
    let state = sandbox.file("prod-to-core.tfstate");
    let module =
        format!("kind: Module\ntype: aws/tgw-attachment\nbackend: {{local: {{path: {state:?}}}}}");
    sandbox.write("source/trimtab/gateways.yaml", &module);
    sandbox.ok("up source --timeout 300s");
    // moto drops an attachment's first tags, and a second run sets them.
    sandbox.ok(&format!("request {path}"));
    sandbox.ok("up source --timeout 300s");

    // Turn the result into what qontract-reconcile leaves: one state for all of an account's connections.
    let mut shared: Value = sandbox.read("prod-to-core.tfstate").parse().unwrap();
    let resources = shared["resources"].as_array_mut().unwrap();
    let gateway = resources[0]["name"]
        .as_str()
        .unwrap()
        .split("-vpc-")
        .next()
        .unwrap()
        .to_owned();
    for resource in resources.iter_mut() {
        resource["provider"] = json!(
            resource["provider"]
                .as_str()
                .unwrap()
                .replace("].cluster", "].account-network-access")
        );
    }
    let other = |name: String| json!({"mode": "managed", "type": "aws_ram_resource_share", "name": name, "provider": "provider[\"registry.terraform.io/hashicorp/aws\"]", "instances": []});
    resources.extend(
        [
            format!("prod-to-core_network-{gateway}"),
            format!("other_network-{gateway}"),
            format!("{gateway}-vpc-other"),
        ]
        .map(other),
    );
    sandbox.write("account.tfstate", &shared.to_string());
    std::fs::remove_file(&state).unwrap();
    manage(&sandbox, "");
    sandbox.ok("apply source");
    sandbox.ok(&format!("forget {path}"));
    manage(&sandbox, "terraform-tgw-attachments");
    sandbox
        .exits(1, "plan source --run")
        .says("bring the state over");

    let filter = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/cutover/gateway-state.jq"
    );
    let line = format!(
        "--arg connection prod-to-core --arg account network --arg vpc {} -f {filter} account.tfstate",
        vpc.as_str().unwrap()
    );
    let own = sandbox
        .program(server_variable("TEST_CURL_JQ_DIR") + "/jq")
        .args(line.split(' '))
        .output()
        .unwrap();
    let own = String::from_utf8(own.stdout).unwrap();
    assert!(
        own.contains("prod-to-core_network")
            && !own.contains("other_network")
            && !own.contains("vpc-other"),
        "{own}"
    );
    sandbox.write("prod-to-core.tfstate", &own);
    let rows = sandbox.json("plan source --run");
    // qontract-reconcile's state has no outputs.
    let objects = rows[0]["dry_run"]["changes"]["objects"].as_array().unwrap();
    let actions = Vec::from_iter(objects.iter().map(|object| &object["action"]));
    assert_eq!(actions, ["output"; 2], "{rows:#}");
}
