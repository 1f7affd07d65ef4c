//! Reads the external resources, giving each the input that qontract-reconcile gives it.
//!
//! `inventory` lists the declared resources. For each of them, `module` chooses the image, `types`,
//! `data` and `rules` build the input, and `resource` puts the parts together.

mod data;
mod inventory;
mod module;
mod resource;
mod rules;
mod types;

use trimtab_producer::TreeResource;
use trimtab_schemas::Integration::ExternalResources;

use self::inventory::Inventory;
use self::module::ModuleFiles;
use super::field::Field;
use super::reader::Reader;
use super::{MODULE, NAMESPACE, SETTINGS};

pub(super) fn has_type(module_type: &str) -> bool {
    types::find(module_type).is_some()
}

pub(super) fn read(reader: &mut Reader<'_>) {
    let files = reader.files;
    let inventory = Inventory::of(Field::roots_of_kind(files, NAMESPACE));
    reader.contents.ignored.resources += inventory.ignored;
    inventory
        .declarations
        .iter()
        .for_each(|_| reader.count(ExternalResources, 1));
    if !reader.manages(ExternalResources) {
        return;
    }
    inventory
        .errors
        .iter()
        .for_each(|problem| reader.may_hide(ExternalResources, problem.clone()));
    let (modules, settings) = (
        ModuleFiles::of(Field::roots_of_kind(files, MODULE)),
        Field::only_root_of_kind(files, SETTINGS),
    );
    let contents = &mut reader.contents;
    contents.errors.extend(modules.errors.iter().cloned());
    for declaration in &inventory.declarations {
        let built = settings.clone().and_then(|settings| {
            let resource = resource::build(declaration, &inventory, &modules, settings)?;
            files
                .budget
                .spend(resource.data.len(), &resource.location)?;
            contents.warnings.extend(resource::warnings(&resource));
            let login = match resource.delivery {
                Some(_) => super::cluster::login(
                    &declaration.namespace.need("cluster")?,
                    declaration.namespace.flag("clusterAdmin")?,
                    &mut contents.warnings,
                )?,
                None => Default::default(),
            };
            Ok(TreeResource::External(Box::new(resource), login))
        });
        let resource = built
            .map_err(|problem| contents.errors.insert(problem))
            .ok();
        contents.resources.push((
            declaration.path.clone(),
            declaration.fields.location(),
            resource,
        ));
    }
}
