# Cuts one connection out of the Terraform state that terraform-tgw-attachments keeps for an account.
# $connection is the connection's name, $account the gateways' account, and $vpc the cluster's VPC id.
"\($connection)_\($account)-" as $prefix
| [.resources[].name | select(startswith($prefix)) | ltrimstr($prefix)] as $gateways
| def is_ours:
    (ltrimstr("api-access-from-tgw-") | startswith($prefix))
    or (. as $name | any($gateways[]; "\(.)-\($vpc)" as $id | $name == $id or ($name | startswith("\($id)-"))));
  .resources |= map(select(.name | is_ours) | .provider |= sub("\\]\\.account-.*"; "].cluster"))
| if .resources == [] then error("the state has no resource named \($prefix)…") else . end
| .outputs = {}
| .lineage = "\(.lineage)-\($connection)"
